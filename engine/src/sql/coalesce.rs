//! `coalesce(enddate, '9999-12-31')`. DataFusion refuses text there, and would put a date into nanoseconds, which end
//! in 2262.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// DataFusion's own, but for the type that its arguments are given.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Coalesce(Arc<ScalarUDF>);

pub(super) fn coalesce() -> ScalarUDF {
    Coalesce(datafusion::functions::core::coalesce()).into()
}

impl ScalarUDFImpl for Coalesce {
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let takes = |moment: &DataType, other: &DataType| {
            other == moment || other.is_string() || matches!(other, DataType::Date32 | DataType::Null)
        };
        let moment = types
            .iter()
            .find(|own| matches!(own, DataType::Timestamp(..)) && types.iter().all(|other| takes(own, other)));
        moment.map_or_else(|| self.0.coerce_types(types), |moment| Ok(vec![moment.clone(); types.len()]))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }

    fn short_circuits(&self) -> bool {
        true
    }
}
