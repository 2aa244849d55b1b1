//! Functions whose arguments DataFusion would refuse, or put into a type that loses some of their value.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::functions::{core, math};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// DataFusion's own, but for the types that its arguments are given.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Coerced(Arc<ScalarUDF>, Signature);

pub(super) fn functions() -> [ScalarUDF; 4] {
    let coerced = |own| ScalarUDF::from(Coerced(own, Signature::user_defined(Volatility::Immutable)));
    let coalesce = coerced(core::coalesce()).with_aliases(["nvl", "ifnull"]);
    [coalesce, coerced(math::floor()), coerced(math::ceil()), coerced(math::trunc())]
}

/// For `coalesce(enddate, '9999-12-31')`. DataFusion would put a date into nanoseconds, which end in 2262.
fn common_moment(types: &[DataType]) -> Option<&DataType> {
    let takes = |moment: &DataType, other: &DataType| {
        other == moment || other.is_string() || matches!(other, DataType::Date32 | DataType::Null)
    };
    let is_moment = |own: &&DataType| matches!(own, DataType::Timestamp(..) | DataType::Date32);
    types.iter().filter(is_moment).find(|own| types.iter().all(|other| takes(own, other)))
}

/// A type in which a number can be rounded: an integer is no double, and 9.9 needs another digit.
fn roundable(number: &DataType) -> DataType {
    match *number {
        DataType::Decimal128(precision, scale) => DataType::Decimal128((precision + 1).min(38), scale),
        _ if number.is_integer() => DataType::Decimal128(20, 0),
        _ if number.is_numeric() => number.clone(),
        _ => DataType::Float64,
    }
}

impl ScalarUDFImpl for Coerced {
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match (self.name(), types) {
            ("coalesce", _) => common_moment(types)
                .map_or_else(|| self.0.coerce_types(types), |moment| Ok(vec![moment.clone(); types.len()])),
            (_, [number]) if !number.is_temporal() => Ok(vec![roundable(number)]),
            ("trunc", [number, _]) if !number.is_temporal() => Ok(vec![roundable(number), DataType::Int64]),
            (name, _) => plan_err!("{name} takes a number"),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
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
        self.0.short_circuits()
    }
}
