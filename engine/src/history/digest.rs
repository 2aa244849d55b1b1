//! A row's digest as an SQL function, so that the thread which decodes a batch works it out.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::Definition;
use crate::{Error, types};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Digest {
    /// Of its arguments' columns.
    numbers: Vec<u16>,
    signature: Signature,
}

/// `values` has one for each of the definition's columns.
pub(super) fn digest(definition: &Definition, values: &[Expr]) -> Expr {
    let columns = definition.columns.iter().zip((0..=u16::MAX).zip(values.iter().cloned()));
    let (numbers, values) =
        columns.filter(|(column, _)| !definition.untracked.contains(column.name())).map(|it| it.1).unzip();
    ScalarUDF::new_from_impl(Digest { numbers, signature: Signature::variadic_any(Volatility::Immutable) }).call(values)
}

impl ScalarUDFImpl for Digest {
    fn name(&self) -> &str {
        "row_digest"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let plain = |value: ColumnarValue| {
            Ok(types::cast(&value.to_array(call.number_rows)?, &types::plain(&value.data_type()))?)
        };
        let values = call.args.into_iter().map(plain).collect::<Result<Vec<_>>>()?;
        let columns = Vec::from_iter(self.numbers.iter().copied().zip(&values));
        Ok(ColumnarValue::Array(Arc::new(
            rawflow_formats::digest::digests(&columns, call.number_rows).map_err(Error::from)?,
        )))
    }
}
