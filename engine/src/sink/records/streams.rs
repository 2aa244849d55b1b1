//! Plans each table's rows in the order of the file.
//!
//! A row's place is its path: its file, the keys of its ancestors, and its own key. Where a child's own columns do not
//! give all of its parent's path, a join with the parent does.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use rawflow_formats::order::{JoinKind, SortKey};
use rawflow_formats::records::FILE;

use super::program::Program;
use crate::order::{self, GroupLimit, JoinKey, NullKeys};
use crate::records::{Scope, Spec};
use crate::run::Grouping;
use crate::source::is_blank;
use crate::sql::Session;
use crate::step::{Input, common_type};
use crate::{Error, Result, names, types};

pub(super) struct Stream {
    pub record: usize,
    pub path: Vec<SortKey>,
    /// How many keys of the path are the parent's.
    pub inherited: usize,
    /// The columns in which null makes a row an orphan.
    pub links: Vec<usize>,
    /// For the columns that the forest needs: each one's place there, and its place here.
    pub columns: Vec<(usize, usize)>,
    /// The columns of `parent` and `key`, each with its name.
    pub parent: Vec<(String, usize)>,
    pub key: Vec<(String, usize)>,
}

pub(crate) struct Streams {
    pub(super) program: Program,
    pub rejects: Option<Arc<crate::rejects::Rejects>>,
    /// In the order of the layout.
    pub(super) all: Vec<Stream>,
    /// The first stream's column for each field of the file's path.
    pub(super) path_fields: Vec<usize>,
}

/// A table's rows, with the columns of their path.
struct Placed {
    rows: LogicalPlan,
    path: Vec<SortKey>,
    /// The places in the path of its own key, of that and its ancestors' keys, and of the columns of `parent`.
    key: Vec<usize>,
    keys: Vec<usize>,
    links: Vec<usize>,
}

fn position(rows: &LogicalPlan, name: &str) -> Result<usize> {
    names::find("column", names::of(rows.schema().as_arrow()), name)
}

fn column(rows: &LogicalPlan, name: &str) -> Result<Expr> {
    Ok(rows.schema().qualified_field(position(rows, name)?).into())
}

fn project(rows: &LogicalPlan, columns: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(rows.clone()).project(columns)?.build()?)
}

fn extend(rows: &LogicalPlan, more: Vec<Expr>) -> Result<LogicalPlan> {
    project(rows, rows.schema().columns().into_iter().map(Expr::Column).chain(more))
}

impl Placed {
    fn with_key(mut self, key: &[SortKey]) -> Self {
        for key in key {
            let is_it = |known: &SortKey| known.column == key.column && known.collation == key.collation;
            let place = self.path.iter().position(is_it).unwrap_or_else(|| {
                self.path.push(key.clone());
                self.path.len() - 1
            });
            self.key.push(place);
            self.keys.retain(|&other| other != place);
            self.keys.push(place);
        }
        self
    }

    /// The places in the path that this many columns of a child stand for.
    fn linked_by(&self, count: usize, name: &str) -> Result<Vec<usize>> {
        if self.key.is_empty() {
            return Err(Error::invalid(format!("{name} has children, and so needs a `key`")));
        }
        if !(1..=self.keys.len()).contains(&count) {
            let key = SortKey::list(&Vec::from_iter(self.key.iter().map(|&place| self.path[place].clone())));
            return Err(Error::invalid(format!(
                "`parent` needs the columns that hold the key of {name}, which is {key}"
            ))
            .help("they stand for the last of that key and its ancestors' keys"));
        }
        Ok(self.keys[self.keys.len() - count..].to_vec())
    }

    /// The rows of a child, whose `columns` hold this one's key.
    fn child(&self, name: &str, child: &Input, columns: &[usize]) -> Result<Self> {
        let (links, parent) = (self.linked_by(columns.len(), name)?, Input { name, plan: self.rows.clone() });
        let mut taken = HashSet::from_iter(names::of(child.plan.schema().as_arrow()).map(String::from));
        let mut fresh = |owner: &str, column: &str| names::distinct(&format!("{column} of {owner}"), &mut taken);
        let (mut path, mut pairs) = (self.path.clone(), Vec::new());
        for (&link, &own) in links.iter().zip(columns) {
            let theirs = position(&self.rows, &path[link].column)?;
            pairs.push((link, theirs, own, types::plain(&common_type(&[(&parent, theirs), (child, own)])?)));
        }
        let type_in = |input: &Input, column: usize| types::plain(input.plan.schema().field(column).data_type());
        let rows = if links.len() == path.len()
            && pairs.iter().all(|(_, theirs, _, common)| type_in(&parent, *theirs) == *common)
        {
            let mut cast = Vec::new();
            for (link, _, own, common) in &pairs {
                path[*link].column = child.plan.schema().field(*own).name().clone();
                if type_in(child, *own) != *common {
                    path[*link].column = fresh(child.name, &path[*link].column);
                    cast.push(child.column_as(*own, common).alias(&path[*link].column));
                }
            }
            extend(&child.plan, cast)?
        } else {
            let (mut left, mut named, mut keys, mut order) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
            for (link, theirs, own, data_type) in pairs {
                let SortKey { column, collation, .. } = path[link].clone();
                let columns = [fresh(child.name, child.plan.schema().field(own).name()), fresh(name, &column)];
                left.push(child.column_as(own, &data_type).alias(&columns[0]));
                named.push(parent.column_as(theirs, &data_type).alias(&columns[1]));
                order.push(SortKey::new(
                    &columns[1],
                    arrow::compute::SortOptions::default().nulls_last(),
                    collation.clone(),
                ));
                keys.push(JoinKey { columns, data_type, collation, is_shared: false });
            }
            for key in &mut path {
                let value = column(&self.rows, &key.column)?;
                key.column = fresh("parent", &key.column);
                named.push(value.alias(&key.column));
            }
            // Orphans, and rows with a null key, have no children.
            let needed = self.links.iter().chain(&links).map(|&link| column(&self.rows, &self.path[link].column));
            let parents = { needed }.try_fold(LogicalPlanBuilder::from(self.rows.clone()), |rows, value| {
                Result::<_>::Ok(rows.filter(value?.is_not_null())?)
            })?;
            // A child would otherwise be written under both, where the two are in different files or groups.
            let parents = order::unique(project(&parents.build()?, named)?, order)?;
            order::joined([extend(&child.plan, left)?, parents], keys, JoinKind::Left, NullKeys::Differ)?
        };
        Ok(Self { rows, path, key: Vec::new(), keys: self.keys.clone(), links })
    }
}

/// A table's columns as its formulas see them.
fn visible(rows: &LogicalPlan, columns: impl Iterator<Item = usize>) -> Schema {
    let field = |column: usize| match types::plain_field(rows.schema().field(column)) {
        field if is_blank(rows, column) => field.with_data_type(arrow::datatypes::DataType::Null),
        field => field,
    };
    Schema::new(Vec::from_iter(columns.map(field)))
}

impl Streams {
    /// `tables` has the rows of each `table` record. Also returns the plan of each stream.
    pub fn plan(
        spec: &Arc<Spec>,
        tables: Vec<LogicalPlan>,
        grouping: &Grouping,
        most_files: u64,
        session: &Session,
    ) -> Result<(Self, Vec<LogicalPlan>)> {
        let (records, mut schemas) =
            (Vec::from_iter(spec.tables().map(|(record, _)| record)), vec![Schema::empty(); spec.records.len()]);
        for (&record, rows) in records.iter().zip(&tables) {
            schemas[record] = visible(rows, 0..rows.schema().fields().len());
        }
        if let Some(top) = tables.first() {
            schemas[FILE] = visible(
                top,
                grouping.fields().map(|name| position(top, name)).collect::<Result<Vec<_>>>()?.into_iter(),
            );
        }
        let mut scope = Scope::new(spec, session, schemas);
        let program = Program::new(spec, &mut scope)?;
        let (mut placed, mut all, mut plans, mut path_fields) =
            (Vec::<Placed>::new(), Vec::new(), Vec::new(), Vec::new());
        for (&record, table) in records.iter().zip(tables) {
            let (own, parent) = (&spec.records[record], spec.layout.records[record].parent);
            let at = |key| move |error: Error| error.at(own.node.place_of(key));
            let key = order::resolve(&own.key, table.schema().as_arrow()).map_err(at("key"))?;
            let links = own
                .parent
                .iter()
                .map(|name| position(&table, name))
                .collect::<Result<Vec<_>>>()
                .map_err(at("parent"))?;
            let rows = match records.iter().position(|&other| other == parent) {
                Some(above) => {
                    let child = Input { name: spec.name(record), plan: table.clone() };
                    placed[above].child(spec.name(parent), &child, &links).map_err(at("parent"))?
                }
                None => {
                    let (rows, path) = grouping.with_keys(table.clone())?;
                    Placed { rows, path, key: Vec::new(), keys: Vec::new(), links: Vec::new() }
                }
            };
            let (inherited, rows) = (rows.path.len(), rows.with_key(&key));

            let mut wanted = indexmap::IndexSet::new();
            let mut place = |name: &String| wanted.insert_full(name.clone()).0;
            let path = Vec::from_iter(rows.path.iter().map(|key| place(&key.column)));
            let name_of = |column: usize| table.schema().field(column).name();
            let slots = (0..table.schema().fields().len()).map(|column| (scope.of_table(record, column), column));
            let mut named = |name: &String| (name.clone(), place(name));
            let (parent_columns, key) = (
                links.iter().map(|&link| named(name_of(link))).collect(),
                key.iter().map(|key| named(&key.column)).collect::<Vec<_>>(),
            );
            let is_wanted =
                |column: usize| links.contains(&column) || key.iter().any(|(name, _)| name == name_of(column));
            let columns = slots.filter(|(slot, column)| scope.used.contains(slot) || is_wanted(*column));
            let columns = columns.map(|(slot, column)| (slot.place, place(name_of(column)))).collect();
            if parent == FILE {
                path_fields = grouping.fields().map(&mut place).collect();
            }
            let sorted = match parent == FILE && inherited > 0 {
                true => order::grouped(
                    rows.rows.clone(),
                    rows.path.clone(),
                    GroupLimit { keys: inherited, most: most_files },
                )?,
                false => order::sorted(rows.rows.clone(), &rows.path, false)?,
            };
            plans.push(project(&sorted, wanted.iter().map(|name| column(&sorted, name)).collect::<Result<Vec<_>>>()?)?);
            let links = rows.links.iter().map(|&link| path[link]).collect();
            all.push(Stream {
                record,
                path: rows.path.clone(),
                inherited,
                links,
                columns,
                parent: parent_columns,
                key,
            });
            placed.push(rows);
        }
        Ok((Self { program, rejects: None, all, path_fields }, plans))
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.program.totals.spec
    }

    /// The number of a `table` record's stream.
    pub(super) fn of(&self, record: usize) -> Option<usize> {
        self.all.binary_search_by_key(&record, |stream| stream.record).ok()
    }

    /// How many keys the paths of a record and of all under it have in common.
    pub(super) fn depth(&self, record: usize) -> usize {
        self.of(record).map_or_else(|| self.all.first().map_or(0, |top| top.inherited), |own| self.all[own].path.len())
    }
}
