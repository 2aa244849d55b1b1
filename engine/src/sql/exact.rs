//! Makes arithmetic and comparisons give the right value or an error. DataFusion's integers and sums wrap around, and
//! its decimals outgrow their precision. The checks are functions in the plan, so they go wherever it is sent.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, TimeUnit};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use rawflow_formats::text::{parse_values, type_name};

/// Runs after types have been coerced.
#[derive(Debug)]
pub(super) struct ExactArithmetic;

impl AnalyzerRule for ExactArithmetic {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, check_operator)?.transform_data(widen_sums))
            .data()
    }

    fn name(&self) -> &str {
        "exact_arithmetic"
    }
}

/// Rewrites each expression of one node from its leaves up, and keeps the names of the node's columns.
pub(super) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    })
}

fn check_operator(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Minus, Multiply, Plus};
    if is_comparison(&expr) {
        return check_comparison(expr, schema);
    }
    if let Expr::Cast(Cast { expr: value, .. }) = &expr
        && let to @ DataType::Decimal128(..) = expr.get_type(schema)?
        && let from = value.get_type(schema)?
        && (from.is_string() || from == DataType::Float64)
    {
        // Arrow would round text, and make up the last digits of a large double.
        return Ok(Transformed::yes(Checked::call(None, to, vec![*value.clone()])));
    }
    if !matches!(expr, Expr::Negative(_) | Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply, .. })) {
        return Ok(Transformed::no(expr));
    }
    let result = expr.get_type(schema)?;
    Ok(match expr {
        // One date less another is an integer too, and cannot overflow.
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if result.is_integer() && left.get_type(schema)? == result => {
            Transformed::yes(Checked::call(Some(op), result, vec![*left, *right]))
        }
        Expr::Negative(value) if result.is_integer() => {
            let zero = lit(ScalarValue::new_zero(&result)?);
            Transformed::yes(Checked::call(Some(Minus), result, vec![zero, *value]))
        }
        // A smaller precision was chosen to hold any result.
        expr if matches!(result, DataType::Decimal128(38, _) | DataType::Decimal256(76, _)) => {
            Transformed::yes(Checked::call(None, result, vec![expr]))
        }
        expr => Transformed::no(expr),
    })
}

fn is_comparison(expr: &Expr) -> bool {
    use Operator::*;
    matches!(
        expr,
        Expr::Between(_)
            | Expr::InList(_)
            | Expr::BinaryExpr(BinaryExpr {
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                ..
            })
    )
}

/// Mends the casts that bring a comparison's sides to one type. Text must not lose its time on the way to a
/// date, and dates must not be put into nanoseconds, which end in 2262.
fn check_comparison(comparison: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_nanos = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Timestamp(TimeUnit::Nanosecond, _)));
    let (mut all_cast_to_nanos, mut has_date) = (true, false);
    comparison.apply_children(|side| {
        all_cast_to_nanos &= matches!(side, Expr::Cast(cast) if is_nanos(side) && !is_nanos(&cast.expr));
        has_date |= matches!(side, Expr::Cast(cast) if !cast.expr.get_type(schema)?.is_string());
        Ok(TreeNodeRecursion::Continue)
    })?;
    comparison.map_children(|side| {
        let Expr::Cast(Cast { expr: value, .. }) = &side else { return Ok(Transformed::no(side)) };
        Ok(match side.get_type(schema)? {
            DataType::Timestamp(_, zone) if all_cast_to_nanos && has_date => {
                Transformed::yes(cast(*value.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone)))
            }
            to @ DataType::Date32 if value.get_type(schema)?.is_string() => {
                Transformed::yes(Checked::call(None, to, vec![*value.clone()]))
            }
            _ => Transformed::no(side),
        })
    })
}

/// A type in which a sum of these values cannot wrap, if their own sum could.
fn roomy(data_type: &DataType) -> Option<DataType> {
    match *data_type {
        DataType::Int64 | DataType::UInt64 => Some(DataType::Decimal128(20, 0)),
        DataType::Decimal128(precision @ 29.., scale) => Some(DataType::Decimal256(precision, scale)),
        _ => None,
    }
}

/// Adds up in a wider type, and checks that each total fits the type that it should have.
fn widen_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) = plan else { return Ok(Transformed::no(plan)) };
    let (input, output, names) = (merge_schema(&plan.inputs()), plan.schema().clone(), NamePreserver::new(&plan));
    let widen = |mut expr: Expr| {
        let arguments = match &mut expr {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args[..],
            Expr::WindowFunction(call) if matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if function.name() == "sum") => {
                &mut call.params.args[..]
            }
            _ => &mut [],
        };
        let [argument] = arguments else { return Ok(Transformed::no(expr)) };
        let own = argument.get_type(&input)?;
        if let DataType::Decimal256(67.., _) = own {
            return plan_err!("a sum of numbers with more than 66 digits could overflow; cast them to fewer");
        }
        let Some(wide) = roomy(&own) else { return Ok(Transformed::no(expr)) };
        *argument = cast(std::mem::take(argument), wide);
        Ok(Transformed::yes(expr))
    };
    let widened = plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(widen)?.update_data(|expr| name.restore(expr)))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let plan = widened.data.recompute_schema()?;
    let narrowed = plan.schema().iter().zip(output.fields()).map(|((table, wide), field)| {
        let column = Expr::Column(Column::from((table, wide)));
        if wide.data_type() == field.data_type() {
            return column;
        }
        Checked::call(None, field.data_type().clone(), vec![column]).alias_qualified(table.cloned(), field.name())
    });
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(narrowed.collect(), Arc::new(plan))?)))
}

/// An operator on two values, or without one a single value, whose result must fit `result`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Option<Operator>,
    result: DataType,
    signature: Signature,
}

impl Checked {
    fn call(operator: Option<Operator>, result: DataType, arguments: Vec<Expr>) -> Expr {
        let signature = Signature::any(arguments.len(), Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { operator, result, signature }).call(arguments)
    }

    /// Reads text as a source would, which refuses to round.
    fn read(&self, text: &ArrayRef) -> crate::Result<ArrayRef> {
        let text = crate::types::cast(text, &DataType::Utf8)?;
        let refused = |error: rawflow_formats::Error| {
            crate::Error::failed(error.message).help("cast the text to a type that holds it, then round it if you must")
        };
        parse_values("its target", text.as_string::<i32>().iter(), &self.result).map_err(refused)
    }

    fn fitted(&self, values: &ArrayRef) -> Option<ArrayRef> {
        let values = match (values.as_primitive_opt::<Float64Type>(), &self.result) {
            (Some(doubles), &DataType::Decimal128(_, scale @ 0..)) => {
                let factor = 10_f64.powi(scale.into());
                let decimals = doubles.try_unary::<_, Decimal128Type, _>(|value| unscaled(value, scale, factor));
                Arc::new(decimals.ok()?.with_data_type(self.result.clone()))
            }
            _ => crate::types::cast(values, &self.result).ok()?,
        };
        match self.result {
            DataType::Decimal128(digits, _) => {
                values.as_primitive::<Decimal128Type>().validate_decimal_precision(digits).ok()?
            }
            DataType::Decimal256(digits, _) => {
                values.as_primitive::<Decimal256Type>().validate_decimal_precision(digits).ok()?
            }
            _ => {}
        }
        Some(values)
    }
}

/// A double times `factor`, which is ten to the power of `scale`, as a whole number.
fn unscaled(value: f64, scale: i8, factor: f64) -> std::result::Result<i128, ArrowError> {
    if (value * factor).abs() < 1e15 {
        return Ok(((value * factor).round() as i64).into());
    }
    let (shown, decimals) = (value.to_string(), scale as usize);
    let fits = shown.split_once('.').is_none_or(|(_, fraction)| fraction.len() <= decimals);
    parse_decimal::<Decimal128Type>(&if fits { shown } else { format!("{value:.decimals$}") }, 38, scale)
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Some(Operator::Plus) => "checked_add",
            Some(Operator::Minus) => "checked_subtract",
            Some(_) => "checked_multiply",
            None => "checked_fit",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let values = match self.operator {
            Some(Operator::Plus) => numeric::add(&arrays[0], &arrays[1]).ok(),
            Some(Operator::Minus) => numeric::sub(&arrays[0], &arrays[1]).ok(),
            Some(_) => numeric::mul(&arrays[0], &arrays[1]).ok(),
            None if arrays[0].data_type().is_string() => {
                Some(self.read(&arrays[0]).map_err(|error| crate::Error { depends_on_types: true, ..error })?)
            }
            None => self.fitted(&arrays[0]),
        };
        let overflow = || {
            exec_datafusion_err!(
                "overflow: a result does not fit {}; cast its inputs to a wider type",
                type_name(&self.result)
            )
        };
        let values = values.ok_or_else(overflow)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?));
        }
        Ok(ColumnarValue::Array(values))
    }
}
