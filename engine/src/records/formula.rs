//! The SQL of `value` and `total` fields: which columns its names mean, and how it is worked out over a forest.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArguments, Ident};
use rawflow_formats::records::{FILE, Forest};

use super::{Content, Spec};
use crate::sql::{Session, name_in, rewrite};
use crate::{Error, Result, names, types};

/// A column of a record in a forest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub record: usize,
    pub place: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Input {
    Column(Slot),
    /// By its number among a layout's aggregates.
    Aggregate(usize),
    /// The lines of a record.
    Count(usize),
}

/// What an expression is worked out from. Each stands in it as a column.
#[derive(Default)]
pub(super) struct Inputs {
    pub all: Vec<Input>,
    fields: Vec<Field>,
}

impl Inputs {
    /// Returns the name that stands for it.
    pub fn add(&mut self, input: Input, caption: &str, data_type: DataType) -> Expr {
        let known = self.all.iter().position(|other| *other == input).unwrap_or_else(|| {
            let mut taken = self.fields.iter().map(|field| field.name().clone()).collect();
            self.fields.push(Field::new(names::distinct(caption, &mut taken), data_type, true));
            self.all.push(input);
            self.all.len() - 1
        });
        Expr::Identifier(Ident::with_quote('"', self.fields[known].name()))
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.fields.clone()))
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.all.iter().filter_map(|input| if let Input::Column(slot) = input { Some(*slot) } else { None })
    }

    /// For these rows of a record. `other` gives the inputs that are no columns.
    pub fn batch(
        &self,
        forest: &Forest,
        record: usize,
        rows: Range<usize>,
        mut other: impl FnMut(Input) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let column = |(input, field): (&Input, &Field)| match *input {
            Input::Column(_) if field.data_type().is_null() || rows.is_empty() => {
                Ok(arrow::array::new_null_array(field.data_type(), rows.len()))
            }
            Input::Column(slot) => Ok(forest.column(record, rows.clone(), slot.record, slot.place)?),
            input => other(input),
        };
        types::batch(&self.schema(), self.all.iter().zip(&self.fields).map(column).collect::<Result<_>>()?, rows.len())
    }
}

pub(crate) struct Formula {
    pub(super) inputs: Inputs,
    expr: Arc<dyn PhysicalExpr>,
    pub data_type: DataType,
}

impl Formula {
    pub(super) fn new(sql: Expr, inputs: Inputs, session: &Session) -> Result<Self> {
        let (expr, data_type) = session.scalar(sql, &inputs.schema())?;
        Ok(Self { inputs, expr, data_type: types::plain(&data_type) })
    }

    pub(super) fn over(&self, inputs: &RecordBatch) -> Result<ArrayRef> {
        if inputs.num_rows() == 0 {
            return Ok(arrow::array::new_empty_array(&self.data_type));
        }
        types::cast(&self.expr.evaluate(inputs)?.into_array(inputs.num_rows())?, &self.data_type)
    }

    /// For every row of a record. It has no aggregates.
    pub fn values(&self, forest: &Forest, record: usize) -> Result<ArrayRef> {
        let (rows, no_other) = (0..forest.records[record].count, |_| Err(Error::failed(crate::parallel::BUG)));
        self.over(&self.inputs.batch(forest, record, rows, no_other)?)
    }
}

/// What a layout's SQL can name.
pub(crate) struct Scope<'a> {
    pub spec: &'a Spec,
    pub session: &'a Session,
    /// For each record, its table's columns. The file has those of its path, and a reader has none.
    pub tables: Vec<Schema>,
    /// For each record, the types of its fields, as far as they are known.
    pub field_types: Vec<Vec<Option<DataType>>>,
    /// The columns that something needs.
    pub used: BTreeSet<Slot>,
}

impl<'a> Scope<'a> {
    pub fn new(spec: &'a Spec, session: &'a Session, tables: Vec<Schema>) -> Self {
        let field_types = spec.records.iter().map(|record| vec![None; record.fields.len()]).collect();
        Self { spec, session, tables, field_types, used: BTreeSet::new() }
    }

    pub fn of_table(&self, record: usize, column: usize) -> Slot {
        Slot { record, place: self.spec.number_place(record) + 1 + column }
    }

    /// The names of a record's columns, with those of its fields first if `sees_fields`.
    fn names(&self, record: usize, sees_fields: bool) -> Vec<(&str, Slot)> {
        let fields = self.spec.records[record].fields.iter().zip(&self.spec.layout.records[record].fields).enumerate();
        let fields =
            fields.filter(|(_, (spec, _))| sees_fields && spec.is_named && !matches!(spec.content, Content::Constant));
        let named = fields.clone().map(|(place, (_, field))| (field.name.as_str(), Slot { record, place }));
        let renamed = fields.filter_map(|(place, (spec, _))| match &spec.content {
            Content::Column(column) => Some((column.as_str(), Slot { record, place })),
            _ => None,
        });
        let columns =
            names::of(&self.tables[record]).enumerate().map(|(column, name)| (name, self.of_table(record, column)));
        named.chain(renamed).chain(columns).collect()
    }

    /// For each of these records that has the name, its column. There is at least one.
    pub fn find(&self, (owner, name): (Option<&str>, &str), among: &[usize], sees_fields: bool) -> Result<Vec<Slot>> {
        let owners = among.iter().filter(|&&record| record != FILE).map(|&record| (record, self.spec.name(record)));
        let owners = Vec::from_iter(owners);
        let among = match owner {
            Some(owner) => vec![owners[names::find("record", owners.iter().map(|owner| owner.1), owner)?].0],
            None => among.to_vec(),
        };
        let known = Vec::from_iter(among.iter().map(|&record| self.names(record, sees_fields)));
        let own = |known: &Vec<(&str, Slot)>| {
            let alike = known.iter().filter(|(other, _)| names::fold(other) == names::fold(name));
            alike
                .min_by_key(|(other, slot)| (slot.place > self.spec.number_place(slot.record), *other != name))
                .map(|own| own.1)
        };
        match Vec::from_iter(known.iter().filter_map(own)) {
            none if none.is_empty() => {
                let mut known = indexmap::IndexSet::<_>::from_iter(known.iter().flatten().map(|(name, _)| *name));
                let what = if self.tables.iter().all(|table| table.fields().is_empty()) { "field" } else { "column" };
                Err(names::unknown(what, name, known.drain(..)))
            }
            found => Ok(found),
        }
    }

    pub fn type_of(&self, Slot { record, place }: Slot) -> Option<DataType> {
        match place.checked_sub(self.spec.number_place(record)) {
            None => self.field_types[record][place].clone(),
            Some(0) => Some(DataType::Int64),
            Some(after) => Some(self.tables[record].field(after - 1).data_type().clone()),
        }
    }

    pub(super) fn input(&mut self, slot: Slot, sql: &Expr, inputs: &mut Inputs) -> Result<Expr> {
        let data_type =
            self.type_of(slot).ok_or_else(|| Error::invalid(format!("{sql} is not known before this total")))?;
        self.used.insert(slot);
        Ok(inputs.add(Input::Column(slot), &sql.to_string().replace('"', ""), data_type))
    }

    /// A `value` of a record.
    pub fn value(&mut self, sql: &Expr, record: usize) -> Result<Formula> {
        let (lineage, mut inputs) = (Vec::from_iter(self.spec.layout.lineage(record)), Inputs::default());
        let sql = rewrite(sql, |part| {
            let slot = match (part, name_in(part)) {
                (_, Some(name)) => self.find(name, &lineage, false)?[0],
                (Expr::Function(call), _) if names::fold(&call.name.to_string()) == "row_number" => {
                    if !matches!(&call.args, FunctionArguments::List(list) if list.args.is_empty()) {
                        return Err(Error::invalid("row_number() takes no argument"));
                    }
                    let counted = self.spec.layout.scope(record);
                    if counted == FILE {
                        return Err(Error::invalid("row_number() is for a `table` record and those under it"));
                    }
                    Slot { record: counted, place: self.spec.number_place(counted) }
                }
                (Expr::Function(call), _) if self.session.is_aggregate(call) => {
                    return Err(Error::invalid(format!("{call} is an aggregate")).help("make this field a `total`"));
                }
                _ => return Ok(None),
            };
            self.input(slot, part, &mut inputs).map(Some)
        })?;
        Formula::new(sql, inputs, self.session)
    }
}
