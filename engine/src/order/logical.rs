//! A job's sorts and merge joins in a logical plan. They are nodes of our own because DataFusion's optimizer takes a
//! sort for unstable, and drops one that lies under another.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchemaRef, JoinType, internal_datafusion_err};
use datafusion::error::Result as DfResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore, build_join_schema,
};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::{cast, col};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use rawflow_formats::order::{Collation, JoinKind, SortKey};

use super::{GroupLimit, Join, NullKeys, OrderExec, Sorting, comparable, sort_exprs};
use crate::memory::Resources;
use crate::sql::Plan;
use crate::{Result, types};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct JoinKey {
    /// The left one and the right one.
    pub columns: [String; 2],
    /// What both are compared as.
    pub data_type: DataType,
    pub collation: Option<Collation>,
    /// Whether the left column stands for both.
    pub is_shared: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
enum Kind {
    Sort { keys: Vec<SortKey>, sorting: Sorting },
    Join { keys: Vec<JoinKey>, kind: JoinKind, nulls: NullKeys },
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Node {
    kind: Kind,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
}

impl Node {
    fn new(kind: Kind, inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let schema = match kind {
            Kind::Sort { .. } => inputs[0].schema().clone(),
            Kind::Join { .. } => Arc::new(build_join_schema(inputs[0].schema(), inputs[1].schema(), &JoinType::Full)?),
        };
        Ok(Self { kind, inputs, schema })
    }

    fn plan(kind: Kind, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(kind, inputs)?) }))
    }

    fn key_columns(&self, side: usize) -> Vec<&String> {
        match &self.kind {
            Kind::Sort { keys, .. } => keys.iter().map(|key| &key.column).collect(),
            Kind::Join { keys, .. } => keys.iter().map(|key| &key.columns[side]).collect(),
        }
    }
}

/// For keys that have been [resolved](super::resolve). Without any, the input as it is.
pub(crate) fn sorted(input: LogicalPlan, keys: &[SortKey], distinct: bool) -> Result<LogicalPlan> {
    if keys.is_empty() {
        Ok(input)
    } else {
        Node::plan(Kind::Sort { keys: keys.to_vec(), sorting: Sorting { distinct, ..Sorting::default() } }, vec![input])
    }
}

/// A sort that fails if two rows have one key.
pub(crate) fn unique(input: LogicalPlan, keys: Vec<SortKey>) -> Result<LogicalPlan> {
    let sorting = Sorting { distinct: true, refuses_duplicates: true, ..Sorting::default() };
    Node::plan(Kind::Sort { keys, sorting }, vec![input])
}

/// A sort that brings together the rows of each file.
pub(crate) fn grouped(input: LogicalPlan, keys: Vec<SortKey>, limit: GroupLimit) -> Result<LogicalPlan> {
    Node::plan(Kind::Sort { keys, sorting: Sorting { groups: Some(limit), ..Sorting::default() } }, vec![input])
}

/// All the left columns, then all the right ones. The sides have different table names.
pub(crate) fn joined(
    sides: [LogicalPlan; 2],
    keys: Vec<JoinKey>,
    kind: JoinKind,
    nulls: NullKeys,
) -> Result<LogicalPlan> {
    Node::plan(Kind::Join { keys, kind, nulls }, sides.into())
}

/// Whether this is a full join of ours, and the column takes values from both of its sides.
pub(crate) fn mixes_sides(plan: &LogicalPlan, column: &Column) -> bool {
    let LogicalPlan::Extension(Extension { node }) = plan else { return false };
    matches!(node.as_any().downcast_ref(), Some(Node { kind: Kind::Join { keys, kind: JoinKind::Full, .. }, .. })
        if keys.iter().any(|key| key.is_shared && key.columns[0] == column.name))
}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.kind, &self.inputs).partial_cmp(&(&other.kind, &other.inputs))
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        "Order"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// A filter may go under a sort that keeps every row.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let is_transparent = matches!(self.kind, Kind::Sort { sorting: Sorting { distinct: false, .. }, .. });
        self.schema.fields().iter().filter(|_| !is_transparent).map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}", self.kind)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        Self::new(self.kind.clone(), inputs)
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let mut start = 0;
        let needed = |(side, input): (usize, &LogicalPlan)| {
            let (schema, first) = (input.schema().as_arrow(), start);
            start += schema.fields().len();
            let own =
                wanted.iter().filter(|&column| (first..start).contains(column)).map(|column| Some(column - first));
            let keys = self.key_columns(side).into_iter().map(|name| schema.index_of(name).ok());
            Some(Vec::from_iter(own.chain(keys).collect::<Option<BTreeSet<_>>>()?))
        };
        self.inputs.iter().enumerate().map(needed).collect()
    }
}

/// Makes physical plans, of our nodes too.
#[derive(Debug, Clone)]
pub(crate) struct Planning(pub Resources);

impl Planning {
    fn join(&self, inputs: &[Plan], keys: &[JoinKey], kind: JoinKind, nulls: NullKeys) -> Result<Plan> {
        let side = |side: usize| -> Result<_> {
            let schema = inputs[side].schema();
            let expr = |key: &JoinKey| {
                let mut value = col(&key.columns[side], &schema)?;
                if types::plain(&value.data_type(&schema)?) != key.data_type {
                    value = cast(value, &schema, key.data_type.clone())?;
                }
                Ok(PhysicalSortExpr::new_default(comparable(value, &schema, key.collation.as_ref())?).nulls_last())
            };
            Ok((inputs[side].clone(), keys.iter().map(expr).collect::<Result<_>>()?))
        };
        let place = |key: &JoinKey, side: usize| inputs[side].schema().index_of(&key.columns[side]);
        let shared = keys.iter().filter(|key| key.is_shared && kind == JoinKind::Full);
        let shared = shared.map(|key| Ok([place(key, 0)?, place(key, 1)?])).collect::<Result<_>>()?;
        Ok(OrderExec::join([side(0)?, side(1)?], Join { kind, nulls, shared }, &self.0)?)
    }
}

#[async_trait]
impl QueryPlanner for Planning {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> DfResult<Plan> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self.clone())]);
        planner.create_physical_plan(plan, session).await
    }
}

#[async_trait]
impl ExtensionPlanner for Planning {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> DfResult<Option<Plan>> {
        let node: &Node = node.as_any().downcast_ref().ok_or_else(|| internal_datafusion_err!("an unknown node"))?;
        Ok(Some(match &node.kind {
            Kind::Sort { keys, sorting } => {
                let keys = sort_exprs(keys, &inputs[0].schema())?;
                OrderExec::sort_with(inputs[0].clone(), keys, *sorting, &self.0)?
            }
            Kind::Join { keys, kind, nulls } => self.join(inputs, keys, *kind, *nulls)?,
        }))
    }
}
