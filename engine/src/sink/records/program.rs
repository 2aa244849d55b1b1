//! How each field gets its values.

use std::collections::BTreeSet;
use std::sync::Arc;

use rawflow_formats::records::{FILE, Field};

use crate::records::{Content, Formula, Scope, Slot, Spec, Totals};
use crate::{Error, Result};

pub(super) enum Origin {
    Column(Slot),
    Formula(Formula),
}

pub(super) struct Program {
    /// The fields that are neither constants nor totals.
    pub values: Vec<(Slot, Origin)>,
    pub totals: Arc<Totals>,
    /// For each record, whether something needs its rows' numbers.
    pub is_numbered: Vec<bool>,
    /// Among them are the fields that totals are made from.
    pub used: BTreeSet<Slot>,
}

impl Program {
    pub fn new(spec: &Arc<Spec>, scope: &mut Scope) -> Result<Self> {
        let fields = |record: usize| (0..spec.records[record].fields.len()).map(move |place| Slot { record, place });
        let (slots, mut values) = (Vec::from_iter((FILE..spec.records.len()).flat_map(fields)), Vec::new());
        for &slot @ Slot { record, place } in &slots {
            let (field, lineage) = (&spec.records[record].fields[place], Vec::from_iter(spec.layout.lineage(record)));
            let origin = match &field.content {
                Content::Column(name) => {
                    scope.find((None, name), &lineage, false).map(|found| Origin::Column(found[0]))
                }
                Content::Value(Some(sql)) => scope.value(sql, record).map(Origin::Formula),
                _ => continue,
            };
            let origin = origin.map_err(|error| error.at(&field.place))?;
            let own = match &origin {
                Origin::Column(column) => {
                    scope.used.insert(*column);
                    scope.type_of(*column)
                }
                Origin::Formula(formula) => Some(formula.data_type.clone()),
            };
            scope.field_types[record][place] = spec.layout.records[record].fields[place].value_type().or(own);
            values.push((slot, origin));
        }
        let totals = Arc::new(Totals::new(spec, scope, Field::value_type)?);
        for slot @ Slot { record, place } in slots {
            let checked = scope.type_of(slot).map(|own| spec.layout.records[record].fields[place].check_type(&own));
            let at = &spec.records[record].fields[place].place;
            checked.transpose().map_err(|error| Error { depends_on_types: true, ..Error::in_option(error).at(at) })?;
        }
        let is_numbered = |record| scope.used.contains(&Slot { record, place: spec.number_place(record) });
        Ok(Self {
            values,
            totals,
            is_numbered: (0..spec.records.len()).map(is_numbered).collect(),
            used: scope.used.clone(),
        })
    }
}
