use datafusion::execution::SessionStateBuilder;
pub(super) fn install(builder: SessionStateBuilder) -> SessionStateBuilder {
    builder
}
