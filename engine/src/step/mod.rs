//! The steps between sources and sinks.

use serde::Deserialize;

use crate::Result;
use crate::job::{Kinds, Options};
use crate::sql::Query;

#[derive(Debug)]
pub(crate) enum Step {
    Sql(Query),
    /// Fails the job if the query returns a row.
    Assert {
        query: Query,
        message: Option<String>,
    },
}

pub(crate) const KINDS: Kinds<Step> = &[("sql", sql), ("assert", assertion)];

impl Step {
    pub fn is_assertion(&self) -> bool {
        matches!(self, Self::Assert { .. })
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
