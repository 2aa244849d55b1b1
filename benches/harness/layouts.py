"""The multi-record files, for every contender to spell in its own way. Peers import this, as they do `sets`."""

from dataclasses import dataclass, replace

from harness.ordering import JOINS
from harness.sets import ACCOUNTS, MIXED, MONEY, MONEY_SUM, ORDERS, TPCH, DataSet, Inputs

HEADER_TAG = "H"
TRAILER_TAG = "T"
WIDTHS = {"bigint": 10, "date": 10, "int": 4, "text": 28, "timestamp": 26, MONEY: 13, MONEY_SUM: 20}
"""Of a fixed-width field, in bytes."""
TEXT_FILE = "records.txt"
"""The input of `multirecord_read`."""


@dataclass(frozen=True)
class Record:
    """A kind of line: a tag of one letter, then some columns of a raw file."""

    tag: str
    data: DataSet
    file: str
    columns: tuple[str, ...]
    order: tuple[str, ...]
    """The file's order: the parent's key, and for a child then its own, which is positive."""

    @property
    def key(self) -> str:
        return self.order[0]

    @property
    def has_orphans(self) -> bool:
        """Whether some keys are null. Those rows are left out; all others have a parent."""
        return self.key in self.data.nullable

    def needs_quotes(self, column: str) -> bool:
        """Peers need not look for delimiters in a set whose text has none."""
        return self.data.columns[column] == "text" and self.data not in (TPCH, ORDERS)


@dataclass(frozen=True)
class Layout:
    """Each parent's line, then those of its children, if it has any."""

    parent: Record
    child: Record
    amount: str
    """The child's column that totals add up."""


@dataclass(frozen=True)
class Variant:
    header: bool = False
    """Whether the file starts with the counts of parents and children, and the sum."""
    trailer: bool = False
    """Whether it ends with them."""
    groups: bool = False
    """Whether each parent's line ends with the count of its children and their sum."""
    fixed: bool = False


_ORDERS, _ACCOUNTS = JOINS["join"]["tpch"], JOINS["join"]["mixed"]
_LINE = ("l_orderkey", "l_linenumber", "l_quantity", "l_extendedprice", "l_shipdate", "l_shipmode")
_ENTRY = ("account_id", "id", "note", "quantity", "amount", "seen_at")

LAYOUTS = {
    "tpch": Layout(
        Record("O", ORDERS, _ORDERS.parent_file, tuple(_ORDERS.parent_columns), ORDERS.key),
        Record("L", TPCH, _ORDERS.child_file, _LINE, TPCH.key),
        "l_extendedprice",
    ),
    "mixed": Layout(
        Record("A", ACCOUNTS, _ACCOUNTS.parent_file, tuple(_ACCOUNTS.parent_columns), ACCOUNTS.key),
        Record("E", MIXED, _ACCOUNTS.child_file, _ENTRY, ("account_id", "id")),
        "amount",
    ),
}
"""By set."""

VARIANTS = {
    "multirecord": Variant(),
    "multirecord_totals": Variant(trailer=True),
    "multirecord_groups": Variant(trailer=True, groups=True),
    "multirecord_header": Variant(header=True),
    "multirecord_fixed": Variant(fixed=True),
    "multirecord_read": Variant(trailer=True),
}
"""By workload."""


def variant_of(inputs: Inputs) -> Variant:
    return VARIANTS[inputs.workload]


def layout_of(inputs: Inputs) -> Layout:
    layout = LAYOUTS[inputs.data.name]
    if not variant_of(inputs).fixed:
        return layout
    # A fixed-width field cannot hold the line ends that notes have.
    columns = tuple("name" if column == "note" else column for column in layout.child.columns)
    return replace(layout, child=replace(layout.child, columns=columns))
