//! Single SQL expressions and aggregates, worked out on batches outside any plan.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    Accumulator, EmitTo, EmptyRelation, Expr, ExprSchemable, GroupsAccumulator, LogicalPlan, LogicalPlanBuilder, cast,
};
use datafusion::optimizer::Analyzer;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Session;
use super::exact::ExactArithmetic;
use super::query::{bind, tokens};
use crate::job::Params;
use crate::parallel::BUG;
use crate::{Error, Result, names, types};

/// An expression with its parameters bound.
pub(crate) fn parse_expression(sql: &str, params: &Params) -> Result<ast::Expr> {
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens(sql)?);
    let parsed = parser.parse_expr().and_then(|expr| parser.expect_token(&Token::EOF).map(|_| expr));
    let mut expr = parsed.map_err(Error::invalid)?;
    let stray = ast::visit_expressions(&expr, |part| match part {
        ast::Expr::Function(ast::Function { over: Some(_), .. }) => ControlFlow::Break("`over`"),
        ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
            ControlFlow::Break("a query")
        }
        ast::Expr::Collate { .. } => ControlFlow::Break("`collate`"),
        _ => ControlFlow::Continue(()),
    });
    if let ControlFlow::Break(what) = stray {
        return Err(Error::invalid(format!("{what} cannot be used here")).help("work the value out in an `sql` step"));
    }
    bind(&mut expr, params).map(|()| expr)
}

/// Gives `replace` each part of an expression, from the outside in. What it replaces is not looked into.
pub(crate) fn rewrite(
    sql: &ast::Expr,
    replace: impl FnMut(&ast::Expr) -> Result<Option<ast::Expr>>,
) -> Result<ast::Expr> {
    /// With how deep it is inside a replacement.
    struct Rewriter<F>(F, usize);
    impl<F: FnMut(&ast::Expr) -> Result<Option<ast::Expr>>> VisitorMut for Rewriter<F> {
        type Break = Error;

        fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
            match if self.1 > 0 { Ok(Some(expr.clone())) } else { self.0(expr) } {
                Ok(Some(new)) => (*expr, self.1) = (new, self.1 + 1),
                Ok(None) => {}
                Err(error) => return ControlFlow::Break(error),
            }
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, _: &mut ast::Expr) -> ControlFlow<Error> {
            self.1 = self.1.saturating_sub(1);
            ControlFlow::Continue(())
        }
    }
    let mut sql = sql.clone();
    sql.visit(&mut Rewriter(replace, 0)).break_value().map_or(Ok(sql), Err)
}

/// The table that a name gives, if it does, and its column.
pub(crate) fn name_in(sql: &ast::Expr) -> Option<(Option<&str>, &str)> {
    match sql {
        ast::Expr::Identifier(name) => Some((None, &name.value)),
        ast::Expr::CompoundIdentifier(parts) => {
            parts.last_chunk().map(|[record, name]| (Some(&*record.value), &*name.value))
        }
        _ => None,
    }
}

pub(crate) struct Aggregation {
    function: Arc<AggregateFunctionExpr>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    /// Takes a sum that was made in a wider type back to its own.
    narrowing: Option<Arc<dyn PhysicalExpr>>,
    pub data_type: DataType,
}

impl Session {
    pub fn is_aggregate(&self, call: &ast::Function) -> bool {
        self.state.aggregate_functions().contains_key(&names::fold(&call.name.to_string()))
    }

    /// A condition on the rows of a plan. Unknown counts as false.
    pub fn condition(&self, sql: &ast::Expr, rows: &LogicalPlan) -> Result<Expr> {
        let schema = rows.schema();
        let expr = rewrite(sql, |part| {
            let Some((_, name)) = name_in(part) else { return Ok(None) };
            let column = names::find("column", names::of(schema.as_arrow()), name)?;
            Ok(Some(match crate::source::is_blank(rows, column) {
                true => ast::Expr::value(ast::Value::Null),
                false => ast::Expr::Identifier(ast::Ident::with_quote('"', schema.field(column).name())),
            }))
        })?;
        let expr = self.state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, schema)?;
        match expr.get_type(schema)? {
            DataType::Boolean | DataType::Null => Ok(expr.is_true()),
            other => {
                let message =
                    format!("expected a condition, and {sql} is {}", rawflow_formats::text::type_name(&other));
                Err(Error { depends_on_types: true, ..Error::invalid(message) })
            }
        }
    }

    /// Gives the expression the types and the checks that it would have in a query.
    fn analyzed(
        &self,
        sql: ast::Expr,
        schema: &SchemaRef,
        node: impl FnOnce(LogicalPlanBuilder, Expr) -> Result<LogicalPlanBuilder>,
    ) -> Result<LogicalPlan> {
        let schema = Arc::new(DFSchema::try_from(schema.clone())?);
        let expr =
            self.state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr: sql, alias: None }, &schema)?;
        let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema });
        let analyzer = Analyzer::with_rules(vec![Arc::new(TypeCoercion::new()), Arc::new(ExactArithmetic)]);
        Ok(analyzer.execute_and_check(node(rows.into(), expr)?.build()?, self.state.config_options(), |_, _| {})?)
    }

    /// The only expression of a node, without the functions that only stand for others.
    fn simplified(&self, node: &LogicalPlan) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(node.inputs()[0].schema().clone())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        Ok(ExprSimplifier::new(context.build()).simplify(node.expressions().remove(0).unalias())?)
    }

    fn projected(&self, node: &LogicalPlan) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(self.state.create_physical_expr(self.simplified(node)?, node.inputs()[0].schema())?)
    }

    pub fn scalar(&self, sql: ast::Expr, schema: &SchemaRef) -> Result<(Arc<dyn PhysicalExpr>, DataType)> {
        let expr =
            self.projected(&self.analyzed(sql, schema, |rows, expr| Ok(rows.project([expr.alias("the value")])?))?)?;
        let data_type = expr.data_type(schema)?;
        Ok((expr, data_type))
    }

    pub fn aggregation(&self, sql: ast::Expr, schema: &SchemaRef) -> Result<Aggregation> {
        let plan = self.analyzed(sql, schema, |rows, mut expr| {
            if let Expr::AggregateFunction(call) = &mut expr
                && let ([argument], "sum" | "avg") = (&mut call.params.args[..], call.func.name())
            {
                let (name, is_sum) = (argument.to_string(), call.func.name() == "sum");
                match argument.get_type(rows.schema())? {
                    DataType::Null => *argument = cast(argument.clone(), DataType::Int64),
                    float if float.is_floating() || float.is_string() => {
                        let kind = rawflow_formats::text::type_name(&float);
                        let error = Error::invalid(format!("a control total must be exact, and {name} is {kind}"));
                        return Err(Error { depends_on_types: true, ..error.help("give the field a decimal `type`") });
                    }
                    // The mean of integers would be a double.
                    whole if whole.is_integer() && !is_sum => {
                        *argument = cast(argument.clone(), DataType::Decimal128(20, 0))
                    }
                    _ => {}
                }
            }
            Ok(rows.aggregate(Vec::<Expr>::new(), [expr])?)
        })?;
        let narrowing = matches!(plan, LogicalPlan::Projection(_)).then(|| self.projected(&plan)).transpose()?;
        let node = if narrowing.is_some() { plan.inputs()[0] } else { &plan };
        let (expr, context) = (self.simplified(node)?, PhysicalPlanningContext::default());
        let lowering = LoweredAggregateBuilder::new(
            &expr,
            node.inputs()[0].schema(),
            schema,
            self.state.execution_props(),
            &context,
        );
        let lowered = lowering.build()?;
        if !lowered.order_bys.is_empty() {
            return Err(Error::invalid("an aggregate here takes its rows in the file's order, and no `order by`"));
        }
        let data_type = plan.schema().field(0).data_type().clone();
        Ok(Aggregation { function: lowered.aggregate, filter: lowered.filter, narrowing, data_type })
    }
}

impl Aggregation {
    fn arguments(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let values = |expr: &Arc<dyn PhysicalExpr>| Ok(expr.evaluate(rows)?.into_array(rows.num_rows())?);
        let passing = self.filter.as_ref().map(values).transpose()?;
        let passing = passing.map(|passing| types::cast(&passing, &DataType::Boolean)).transpose()?;
        let arguments = self.function.expressions().iter().map(values).collect::<Result<_>>()?;
        Ok((arguments, passing.map(|passing| passing.as_boolean().clone())))
    }

    fn narrowed(&self, wide: ArrayRef) -> Result<ArrayRef> {
        let Some(narrowing) = &self.narrowing else { return Ok(wide) };
        let (count, schema) = (wide.len(), Arc::new(Schema::new([self.function.field()])));
        Ok(narrowing.evaluate(&types::batch(&schema, vec![wide], count)?)?.into_array(count)?)
    }

    /// Its value for each of `count` groups, given the group of each row.
    pub fn for_groups(&self, rows: &RecordBatch, groups: &[usize], count: usize) -> Result<ArrayRef> {
        let function = self.function.clone();
        let mut accumulator: Box<dyn GroupsAccumulator> = match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())),
        };
        let (arguments, passing) = self.arguments(rows)?;
        // It takes the groups that it is told of for ones that have rows, unless a filter says otherwise.
        let passing =
            passing.unwrap_or_else(|| BooleanArray::new(arrow::buffer::BooleanBuffer::new_set(groups.len()), None));
        accumulator.update_batch(&arguments, groups, Some(&passing), count)?;
        self.narrowed(accumulator.evaluate(EmitTo::All)?)
    }

    pub fn add(&self, state: &mut Option<Box<dyn Accumulator>>, rows: &RecordBatch) -> Result<()> {
        let (mut arguments, passing) = self.arguments(rows)?;
        if let Some(passing) = passing {
            arguments =
                arguments.iter().map(|values| arrow::compute::filter(values, &passing)).collect::<Result<_, _>>()?;
        }
        *state = Some(state.take().map_or_else(|| self.function.create_accumulator(), Ok)?);
        Ok(state.as_mut().ok_or_else(|| Error::failed(BUG))?.update_batch(&arguments)?)
    }

    pub fn merge(state: &mut Option<Box<dyn Accumulator>>, next: Option<Box<dyn Accumulator>>) -> Result<()> {
        match (state, next) {
            (Some(own), Some(mut next)) => {
                own.merge_batch(&next.state()?.iter().map(|part| part.to_array()).collect::<Result<Vec<_>, _>>()?)?
            }
            (state, next) => *state = state.take().or(next),
        }
        Ok(())
    }

    /// One row.
    pub fn result(&self, state: Option<Box<dyn Accumulator>>) -> Result<ArrayRef> {
        self.narrowed(state.map_or_else(|| self.function.create_accumulator(), Ok)?.evaluate()?.to_array()?)
    }
}
