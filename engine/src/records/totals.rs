//! Control totals. Those of groups that lie whole in a forest are worked out together. For a group that does not, each
//! stretch gives a [`Tally`], and the tallies are merged in order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Accumulator;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use rawflow_formats::records::{FILE, Field, Forest};

use super::formula::{Input, Inputs};
use super::{Content, Formula, Scope, Slot, Spec};
use crate::parallel::BUG;
use crate::sql::{Aggregation, name_in, rewrite};
use crate::{Error, Result, names};

struct Aggregate {
    /// The record whose groups it ranges over, and the one whose rows it takes.
    scope: usize,
    record: usize,
    inputs: Inputs,
    function: Aggregation,
}

struct Total {
    slot: Slot,
    formula: Formula,
}

pub(crate) struct Totals {
    pub spec: Arc<Spec>,
    aggregates: Vec<Aggregate>,
    /// Each comes after those that it is made from.
    totals: Vec<Total>,
}

/// What some rows add to the totals of the groups that they are in.
pub(crate) struct Tally {
    /// For each record.
    counts: Vec<u64>,
    /// For each aggregate.
    accumulators: Vec<Option<Box<dyn Accumulator>>>,
}

fn only_argument(call: &ast::Function) -> Option<&FunctionArgExpr> {
    let FunctionArguments::List(list) = &call.args else { return None };
    if let [FunctionArg::Unnamed(only)] = &list.args[..] { Some(only) } else { None }
}

fn is_called(call: &ast::Function, name: &str) -> bool {
    names::fold(&call.name.to_string()) == name
}

impl Scope<'_> {
    /// The records that a total of this one can name in an aggregate.
    fn range_of(&self, record: usize) -> Vec<usize> {
        let (layout, scope) = (&self.spec.layout, self.spec.layout.scope(record));
        layout.family(scope).chain(layout.lineage(scope).skip(1)).collect()
    }

    /// The fields that totals add up, and which must therefore be numbers.
    pub fn summed(&self) -> Vec<Slot> {
        let mut summed = Vec::new();
        for (Slot { record, .. }, sql) in totals_of(self.spec) {
            let _ = rewrite(sql, |part| {
                if let Expr::Function(call) = part
                    && (is_called(call, "sum") || is_called(call, "avg"))
                    && let Some(FunctionArgExpr::Expr(argument)) = only_argument(call)
                {
                    operands(argument, &mut |name| {
                        summed.extend(self.find(name, &self.range_of(record), true).into_iter().flatten());
                    });
                }
                Ok(None)
            });
        }
        summed
    }
}

/// The names that are a sum's terms or factors.
fn operands<'a>(sql: &'a Expr, found: &mut impl FnMut((Option<&'a str>, &'a str))) {
    use BinaryOperator::*;
    match sql {
        Expr::BinaryOp { left, op: Plus | Minus | Multiply | Divide | Modulo, right } => {
            operands(left, found);
            operands(right, found);
        }
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => operands(inner, found),
        Expr::Function(call)
            if ["abs", "coalesce", "greatest", "least", "round"].iter().any(|name| is_called(call, name)) =>
        {
            let FunctionArguments::List(list) = &call.args else { return };
            for argument in &list.args {
                if let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument {
                    operands(argument, found);
                }
            }
        }
        Expr::Case { conditions, else_result, .. } => {
            conditions.iter().map(|case| &case.result).chain(else_result.as_deref()).for_each(|it| operands(it, found));
        }
        other => name_in(other).into_iter().for_each(found),
    }
}

/// Those with the smallest groups come first.
fn totals_of(spec: &Spec) -> Vec<(Slot, &Expr)> {
    let mut totals = Vec::new();
    for (record, own) in spec.records.iter().enumerate() {
        for (place, field) in own.fields.iter().enumerate() {
            if let Content::Total(sql) = &field.content {
                totals.push((Slot { record, place }, &**sql));
            }
        }
    }
    totals.sort_by_key(|(slot, _)| std::cmp::Reverse(spec.layout.scope(slot.record)));
    totals
}

impl Totals {
    /// The types of all other fields must be in `scope`. Those of the totals are added, as `declared` or their own.
    pub fn new(spec: &Arc<Spec>, scope: &mut Scope, declared: fn(&Field) -> Option<DataType>) -> Result<Self> {
        let mut totals = Self { spec: spec.clone(), aggregates: Vec::new(), totals: Vec::new() };
        for (slot, sql) in totals_of(spec) {
            let place = &spec.records[slot.record].fields[slot.place].place;
            let formula = totals.formula(sql, slot.record, scope).map_err(|error| error.at(place))?;
            let declared = declared(&spec.layout.records[slot.record].fields[slot.place]);
            scope.field_types[slot.record][slot.place] = Some(declared.unwrap_or(formula.data_type.clone()));
            scope.used.insert(slot);
            totals.totals.push(Total { slot, formula });
        }
        Ok(totals)
    }

    fn formula(&mut self, sql: &Expr, record: usize, scope: &mut Scope) -> Result<Formula> {
        let (lineage, mut inputs) = (Vec::from_iter(self.spec.layout.lineage(record)), Inputs::default());
        let sql = rewrite(sql, |part| match (part, name_in(part)) {
            (Expr::Function(call), _) if scope.session.is_aggregate(call) => {
                self.aggregate(call, record, scope, &mut inputs).map(Some)
            }
            (_, Some(name)) => match scope.find(name, &lineage, true) {
                Ok(found) if found[0].record != record && self.spec.is_total(found[0].record, found[0].place) => {
                    Err(Error::invalid(format!("{part} is not known before this total")))
                }
                Ok(found) => scope.input(found[0], part, &mut inputs).map(Some),
                Err(error) => Err(match scope.find(name, &scope.range_of(record), true) {
                    Ok(_) => Error::invalid(format!("{part} has many values here")).help(format!("try sum({part})")),
                    Err(_) => error,
                }),
            },
            _ => Ok(None),
        })?;
        Formula::new(sql, inputs, scope.session)
    }

    /// Returns what stands for the call in its total.
    fn aggregate(&mut self, call: &ast::Function, of: usize, names: &mut Scope, outer: &mut Inputs) -> Result<Expr> {
        let (spec, mut call, caption) = (self.spec.clone(), call.clone(), call.to_string().replace('"', ""));
        let (layout, scope, range) = (&spec.layout, spec.layout.scope(of), names.range_of(of));
        let mut members = layout.family(scope).filter(|&record| record != FILE);
        let mut count = |record| outer.add(Input::Count(record), spec.name(record), DataType::Int64);
        let is_distinct = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some());
        let counted = match only_argument(&call).filter(|_| is_called(&call, "count") && !is_distinct) {
            Some(FunctionArgExpr::Wildcard) if call.filter.is_none() => {
                let plus = |one, other| Expr::BinaryOp {
                    left: Box::new(one),
                    op: BinaryOperator::Plus,
                    right: Box::new(other),
                };
                return members
                    .map(count)
                    .reduce(plus)
                    .map(|sum| Expr::Nested(sum.into()))
                    .ok_or_else(|| Error::failed(BUG));
            }
            Some(FunctionArgExpr::Expr(Expr::Identifier(name))) => {
                members.find(|&record| names::fold(spec.name(record)) == names::fold(&name.value))
            }
            _ => None,
        };
        if let Some(record) = counted.filter(|_| call.filter.is_none()) {
            return Ok(count(record));
        }
        if counted.is_some() || matches!(only_argument(&call), Some(FunctionArgExpr::Wildcard)) {
            let one = FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::value(ast::Value::Number("1".into(), false))));
            call.args = FunctionArguments::List(ast::FunctionArgumentList {
                duplicate_treatment: None,
                args: vec![one],
                clauses: Vec::new(),
            });
        }
        let mut inputs = Inputs::default();
        let sql = rewrite(&Expr::Function(call.clone()), |part| {
            let Some(name) = name_in(part) else { return Ok(None) };
            let mut found = names.find(name, &range, true)?;
            // A trailer may well have the name of what it adds up.
            found.retain(|slot| !spec.is_total(slot.record, slot.place) || layout.scope(slot.record) > scope);
            match found.iter().find(|slot| Some(slot.record) == counted).map_or(&found[..], std::slice::from_ref) {
                [] => Err(Error::invalid(format!("{part} is not known before this total"))),
                [slot] => names.input(*slot, part, &mut inputs).map(Some),
                [one, other, ..] => {
                    let [one, other] = [one, other].map(|slot| format!("{}.{part}", spec.name(slot.record)));
                    Err(Error::invalid(format!("{part} could be {one} or {other}")))
                }
            }
        })?;
        let owners = Vec::from_iter(inputs.slots().map(|slot| slot.record).chain(counted));
        let record =
            owners.iter().copied().max().filter(|record| layout.family(scope).contains(record) && *record != FILE);
        let record = record.ok_or_else(|| {
            Error::invalid(format!("{caption} names no record of this group"))
                .help("write count(RECORD) or sum(RECORD.COLUMN)")
        })?;
        let is_seen = |slot: Slot| slot.record == record || !spec.is_total(slot.record, slot.place);
        if counted.is_some_and(|counted| counted != record)
            || !inputs.slots().all(is_seen)
            || !owners.iter().all(|owner| layout.lineage(record).any(|seen| seen == *owner))
        {
            return Err(Error::invalid(format!("{caption} can use the columns of one record and of its ancestors")));
        }
        let function = names.session.aggregation(sql, &inputs.schema())?;
        let result = outer.add(Input::Aggregate(self.aggregates.len()), &caption, function.data_type.clone());
        self.aggregates.push(Aggregate { scope, record, inputs, function });
        if !is_called(&call, "sum") {
            return Ok(result);
        }
        let (conditions, zero) =
            (Expr::IsNull(result.clone().into()), Expr::value(ast::Value::Number("0".into(), false)));
        let conditions = vec![ast::CaseWhen { condition: conditions, result: zero }];
        let token = ast::helpers::attached_token::AttachedToken::empty;
        Ok(Expr::Case {
            case_token: token(),
            end_token: token(),
            operand: None,
            conditions,
            else_result: Some(result.into()),
        })
    }

    /// Gives `take` each total of each closed group. It is to leave the field's values in the forest.
    pub fn of_closed(
        &self,
        forest: &mut Forest,
        mut take: impl FnMut(&mut Forest, Slot, Range<usize>, ArrayRef) -> Result<()>,
    ) -> Result<()> {
        for Total { slot, formula } in &self.totals {
            let scope = self.spec.layout.scope(slot.record);
            let [groups, rows] = [scope, slot.record].map(|record| forest.records[record].closed.clone());
            if groups.is_empty() {
                continue;
            }
            let inputs = formula.inputs.batch(forest, slot.record, rows.clone(), |input| match input {
                Input::Aggregate(number) => {
                    let aggregate = &self.aggregates[number];
                    let taken = forest.spans(scope, groups.clone()).swap_remove(aggregate.record);
                    let owners = forest.ancestors(aggregate.record, taken.clone(), scope);
                    let owners = Vec::from_iter(owners.into_iter().map(|owner| owner as usize - groups.start));
                    aggregate.function.for_groups(&aggregate.batch(forest, taken)?, &owners, groups.len())
                }
                Input::Count(record) => Ok(Arc::new(Int64Array::from(forest.counts(scope, groups.clone(), record)))),
                Input::Column(_) => Err(Error::failed(BUG)),
            })?;
            take(forest, *slot, rows, formula.over(&inputs).map_err(|error| self.locate(error, *slot))?)?;
        }
        Ok(())
    }

    /// As [`of_closed`](Self::of_closed), for the only group of `scope` in the forest.
    pub(super) fn of_tallied(
        &self,
        forest: &mut Forest,
        scope: usize,
        tally: &mut Tally,
        mut take: impl FnMut(&mut Forest, Slot, Range<usize>, ArrayRef) -> Result<()>,
    ) -> Result<()> {
        for Total { slot, formula } in
            self.totals.iter().filter(|total| self.spec.layout.scope(total.slot.record) == scope)
        {
            let inputs = formula.inputs.batch(forest, slot.record, 0..1, |input| match input {
                Input::Aggregate(number) => self.aggregates[number].function.result(tally.accumulators[number].take()),
                Input::Count(record) => Ok(Arc::new(Int64Array::from(vec![tally.counts[record] as i64]))),
                Input::Column(_) => Err(Error::failed(BUG)),
            })?;
            take(forest, *slot, 0..1, formula.over(&inputs).map_err(|error| self.locate(error, *slot))?)?;
        }
        Ok(())
    }

    fn locate(&self, error: Error, slot: Slot) -> Error {
        error.at(&self.spec.records[slot.record].fields[slot.place].place)
    }

    /// Puts a total's values into the forest, at these rows.
    pub fn store(forest: &mut Forest, slot: Slot, rows: Range<usize>, values: ArrayRef) -> Result<()> {
        let before = new_null_array(values.data_type(), rows.start);
        let values = if rows.start == 0 { values } else { arrow::compute::concat(&[&before, &values])? };
        forest.records[slot.record].set(slot.place, values);
        Ok(())
    }

    pub fn nothing(&self) -> Tally {
        Tally { counts: vec![0; self.spec.records.len()], accumulators: self.aggregates.iter().map(|_| None).collect() }
    }

    /// Adds some rows of each record to the aggregates whose scopes pass.
    pub(super) fn add(
        &self,
        tally: &mut Tally,
        forest: &Forest,
        spans: &[Range<usize>],
        passes: impl Fn(usize) -> bool,
    ) -> Result<()> {
        for (aggregate, accumulator) in self.aggregates.iter().zip(&mut tally.accumulators) {
            let rows = spans[aggregate.record].clone();
            if passes(aggregate.scope) && !rows.is_empty() {
                aggregate.function.add(accumulator, &aggregate.batch(forest, rows)?)?;
            }
        }
        Ok(())
    }

    /// What these closed rows, and all under them, add to the groups that they are in.
    pub fn tally(&self, forest: &Forest, record: usize, rows: Range<usize>) -> Result<Tally> {
        let (mut tally, spans) = (self.nothing(), forest.spans(record, rows));
        tally.count(&spans);
        self.add(&mut tally, forest, &spans, |scope| scope < record).map(|()| tally)
    }
}

impl Aggregate {
    fn batch(&self, forest: &Forest, rows: Range<usize>) -> Result<RecordBatch> {
        self.inputs.batch(forest, self.record, rows, |_| Err(Error::failed(BUG)))
    }
}

impl Tally {
    pub fn lines(&self) -> u64 {
        self.counts[FILE + 1..].iter().sum()
    }

    pub(super) fn count(&mut self, spans: &[Range<usize>]) {
        self.counts.iter_mut().zip(spans).for_each(|(count, rows)| *count += rows.len() as u64);
    }

    /// Adds the tally of the rows that come next.
    pub(super) fn merge(&mut self, next: Self) -> Result<()> {
        self.counts.iter_mut().zip(next.counts).for_each(|(count, more)| *count += more);
        self.accumulators.iter_mut().zip(next.accumulators).try_for_each(|(own, next)| Aggregation::merge(own, next))
    }
}
