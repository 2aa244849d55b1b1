//! The steps between sources and sinks.

mod combine;

use datafusion::logical_expr::LogicalPlan;
use rawflow_formats::order::{Collation, Flag, JoinKind, SortKey};
use serde::Deserialize;

use self::combine::MergeJoin;
pub(crate) use self::combine::{Input, common_type};
use crate::job::{Kinds, Node, Options, Value};
use crate::order::{self, NullKeys};
use crate::source::MissingColumns;
use crate::sql::Query;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum Step {
    Sql(Query),
    /// Fails the job if the query returns a row.
    Assert {
        query: Query,
        message: Option<String>,
    },
    Report(crate::stage::Report),
    /// Works on tables, each given with the option that names it.
    Over {
        tables: Vec<(&'static str, String)>,
        action: Action,
    },
}

#[derive(Debug)]
pub(crate) enum Action {
    /// The tables in turn, sorted if there are keys. That makes a `sort`, a `union` or a `merge`.
    Stack {
        missing: MissingColumns,
        by: Vec<SortKey>,
        distinct: bool,
    },
    Join(MergeJoin),
}

pub(crate) const KINDS: Kinds<Step> = &[
    ("sql", sql),
    ("assert", assertion),
    ("sort", sort),
    ("union", |options| stack(options, Vec::new())),
    ("merge", |options| listed(options, "by").and_then(|by| stack(options, by))),
    ("merge_join", merge_join),
];

impl Step {
    pub fn is_assertion(&self) -> bool {
        matches!(self, Self::Assert { .. })
    }
}

impl Action {
    /// `options` are the step's, for the places of errors.
    pub fn plan(&self, inputs: &[Input], options: &Node) -> Result<LogicalPlan> {
        let at = |key| move |error: Error| error.at(options.place_of(key));
        match self {
            Self::Join(join) => join.plan([&inputs[0], &inputs[1]]).map_err(at("keys")),
            Self::Stack { missing, by, distinct } => {
                let rows = combine::union(inputs, *missing).map_err(at("from"))?;
                let keys = order::resolve(by, rows.schema().as_arrow()).map_err(at("by"))?;
                order::sorted(rows, &keys, *distinct)
            }
        }
    }
}

/// SQL is taken as written: parameters are bound, never pasted in.
fn query(options: &mut Options, key: &'static str) -> Result<Query> {
    let Some(node) = options.require_node(key) else { return Ok(Query::default()) };
    Query::parse(node.text()?).map_err(|error| error.at(&node.place))
}

fn sql(options: &mut Options) -> Result<Step> {
    Ok(Step::Sql(query(options, "query")?))
}

fn assertion(options: &mut Options) -> Result<Step> {
    #[derive(Deserialize)]
    struct Assertion {
        message: Option<String>,
    }
    Ok(Step::Assert { query: query(options, "sql")?, message: options.take::<Assertion>()?.message })
}

fn refuse_empty<T>(list: Vec<T>, options: &Options, key: &str) -> Result<Vec<T>> {
    match options.node.get(key).filter(|_| list.is_empty()) {
        Some(node) => Err(Error::invalid(format!("`{key}` is empty")).at(&node.place)),
        None => Ok(list),
    }
}

fn listed<T: serde::de::DeserializeOwned>(options: &mut Options, key: &'static str) -> Result<Vec<T>> {
    refuse_empty(options.require(key)?, options, key)
}

fn sort(options: &mut Options) -> Result<Step> {
    #[derive(Deserialize)]
    struct Sort {
        #[serde(default)]
        distinct: bool,
    }
    let (tables, by) = (vec![("from", options.require("from")?)], listed(options, "by")?);
    let Sort { distinct } = options.take()?;
    Ok(Step::Over { tables, action: Action::Stack { missing: MissingColumns::Fail, by, distinct } })
}

fn stack(options: &mut Options, by: Vec<SortKey>) -> Result<Step> {
    #[derive(Deserialize)]
    struct Stack {
        #[serde(default)]
        missing_columns: MissingColumns,
    }
    let tables = listed(options, "from")?.into_iter().map(|table| ("from", table)).collect();
    let Stack { missing_columns: missing } = options.take()?;
    Ok(Step::Over { tables, action: Action::Stack { missing, by, distinct: false } })
}

fn merge_join(options: &mut Options) -> Result<Step> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Kind {
        #[default]
        Inner,
        Left,
        Full,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Given {
        kind: Kind,
        nulls_match: bool,
        compare: Vec<Flag>,
        locale: Option<String>,
    }
    let tables = vec![("left", options.require("left")?), ("right", options.require("right")?)];
    let keys = match options.node.get("keys") {
        Some(node @ Node { value: Value::Map(entries), .. }) => {
            options.node("keys");
            let pair = |entry: &crate::job::Entry| Ok([entry.key.to_string(), options.read(&entry.node)?]);
            let pairs = entries.iter().map(pair).collect::<Result<_>>().map_err(|error| error.at(&node.place))?;
            refuse_empty(pairs, options, "keys")?
        }
        // A list names the columns that both sides have.
        _ => listed::<String>(options, "keys")?.into_iter().map(|name| [name.clone(), name]).collect(),
    };
    let Given { kind, nulls_match, compare, locale } = options.take()?;
    let collation = Collation::new(locale.as_deref(), &compare);
    let join = MergeJoin {
        keys,
        kind: match kind {
            Kind::Inner => JoinKind::Inner,
            Kind::Left => JoinKind::Left,
            Kind::Full => JoinKind::Full,
        },
        nulls: if nulls_match { NullKeys::Match } else { NullKeys::Differ },
        collation: collation.map_err(|error| Error::in_option(error).at(options.node.place_of("locale")))?,
    };
    Ok(Step::Over { tables, action: Action::Join(join) })
}
