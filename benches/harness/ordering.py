"""The sorts and joins, for every contender to spell in its own way. Peers import this, as they do `sets`."""

from dataclasses import dataclass, replace

from harness.partitions import PARTITIONS, partition_of
from harness.sets import ACCOUNTS, MIXED, ORDERS, TPCH, DataSet, Inputs


@dataclass(frozen=True)
class Sort:
    """Nulls go last. The keys end with the set's own, so only one order is right and no sort has to be stable."""

    keys: tuple[str, ...]
    descending: bool = False
    """Of the first key, which must then have no nulls: engines differ on where they go."""
    locale: str | None = None
    """Of the first key."""
    file: str = "input"

    def terms(self) -> list[str]:
        """The keys as both SQL and a rawflow job spell them, without the locale."""
        first, *others = self.keys
        return [f"{first} desc" if self.descending else first, *others]

    def query(self, table: str, locale_quote: str = "") -> str:
        first, *others = self.terms()
        collation = f" collate {locale_quote}{self.locale}{locale_quote}" if self.locale else ""
        return f"select * from {table} order by {', '.join([first + collation, *others])}"


@dataclass(frozen=True)
class Join:
    """An inner join of the set's rows with their parents, in key order. Rows with one key may come in any order."""

    child_key: str
    parent: DataSet
    wanted: tuple[str, ...]
    """The parent's columns in the output, after the child's and the parent's key."""
    child_file: str
    parent_file: str
    presorted: bool = True
    """Whether both files are in key order, which contenders may be told."""

    @property
    def parent_key(self) -> str:
        return self.parent.key[0]

    @property
    def parent_columns(self) -> list[str]:
        return [self.parent_key, *self.wanted]

    def query(self, tables: str, order_by: bool = True) -> str:
        """`tables` joins `children` and `parents`, in the order that suits the engine."""
        select = f"select children.*, {', '.join(self.parent_columns)} from {tables}"
        return f"{select} on {self.child_key} = {self.parent_key}" + (f" order by {self.child_key}" if order_by else "")


def _by(data: DataSet, *keys: str) -> Sort:
    return Sort((*keys, *data.key))


_SHIPPED = _by(TPCH, "l_shipdate", "l_partkey")
_TEXT = {"tpch": _by(TPCH, "l_comment"), "mixed": _by(MIXED, "note")}

SORTS = {
    "sort": {"tpch": _SHIPPED, "mixed": _by(MIXED, "born_on", "account_id")},
    "sort_text": _TEXT,
    "sort_collated": {name: replace(sort, locale="en") for name, sort in _TEXT.items()},
    "sort_descending": {
        "tpch": replace(_by(TPCH, "l_extendedprice"), descending=True),
        "mixed": replace(_by(MIXED, "score"), descending=True),
    },
    "sort_sorted": {"tpch": _by(TPCH), "mixed": _by(MIXED)},
    "sort_heavy": {"tpch": replace(_SHIPPED, file="heavy_date")},
}
"""By workload, then by set."""

_ORDERS = Join("l_orderkey", ORDERS, ("o_custkey", "o_totalprice", "o_orderdate"), "input", "orders")
_ACCOUNTS = Join("account_id", ACCOUNTS, ("a_name", "a_amount", "a_born_on"), "by_account", "accounts")

JOINS = {
    "join": {"tpch": _ORDERS, "mixed": _ACCOUNTS},
    "join_heavy": {"tpch": replace(_ORDERS, child_file="heavy_order")},
    "join_unsorted": {"tpch": replace(_ORDERS, child_file="shuffled", parent_file="shuffled_orders", presorted=False)},
}
"""By workload, then by set."""

BINARY_SORTS = [name for name, sorts in SORTS.items() if not any(sort.locale for sort in sorts.values())]
PRESORTED_JOINS = [name for name, joins in JOINS.items() if all(join.presorted for join in joins.values())]


def sort_of(inputs: Inputs) -> Sort:
    return SORTS[inputs.workload][inputs.data.name]


def join_of(inputs: Inputs) -> Join:
    return JOINS[inputs.workload][inputs.data.name]


def raw_files(inputs: Inputs) -> list[str]:
    """The names of the raw files that a sort, a join or a partition reads; none for other workloads."""
    if inputs.workload in PARTITIONS:
        return [partition_of(inputs).file]
    if inputs.workload in JOINS:
        return [join_of(inputs).child_file, join_of(inputs).parent_file]
    return [sort_of(inputs).file] if inputs.workload in SORTS else []
