"""The data sets, and where a run finds its files. Peers import this, so it imports no data library."""

from dataclasses import dataclass, replace
from pathlib import Path

MONEY = "decimal(15,2)"
MONEY_SUM = "decimal(25,2)"


@dataclass(frozen=True)
class DataSet:
    name: str
    columns: dict[str, str]
    """Column names and their SQL types, spelled as in a rawflow job."""
    key: tuple[str, ...]
    """The columns that identify a row. Rows are generated in this order."""
    group_by: tuple[str, ...] = ()
    sums: tuple[str, ...] = ()
    nullable: tuple[str, ...] = ()
    multiline: bool = False
    """Whether values contain line ends, which costs some readers their parallelism."""

    def query(self, table: str) -> str:
        """The SQL of the `query` workload."""
        keys = ", ".join(self.group_by)
        sums = ", ".join(f"sum({column}) as {column}_sum" for column in self.sums)
        return f"select {keys}, {sums}, count(*) as row_count from {table} group by {keys} order by {keys}"


TPCH = DataSet(
    name="tpch",
    columns={
        "l_orderkey": "bigint",
        "l_partkey": "bigint",
        "l_suppkey": "bigint",
        "l_linenumber": "bigint",
        "l_quantity": MONEY,
        "l_extendedprice": MONEY,
        "l_discount": MONEY,
        "l_tax": MONEY,
        "l_returnflag": "text",
        "l_linestatus": "text",
        "l_shipdate": "date",
        "l_commitdate": "date",
        "l_receiptdate": "date",
        "l_shipinstruct": "text",
        "l_shipmode": "text",
        "l_comment": "text",
    },
    key=("l_orderkey", "l_linenumber"),
    group_by=("l_returnflag", "l_linestatus"),
    sums=("l_quantity", "l_extendedprice"),
)

MIXED = DataSet(
    name="mixed",
    columns={
        "id": "bigint",
        "account_id": "bigint",
        "name": "text",
        "country": "text",
        "note": "text",
        "quantity": "int",
        "amount": MONEY,
        "rating": "double",
        "score": "double",
        "active": "boolean",
        "born_on": "date",
        "seen_at": "timestamp",
        "body": "text",
    },
    key=("id",),
    group_by=("country",),
    sums=("quantity", "amount"),
    nullable=("account_id", "note", "quantity", "amount", "rating", "active", "born_on"),
    multiline=True,
)

SMALL = replace(MIXED, name="small")

SETS = {data.name: data for data in (TPCH, MIXED, SMALL)}

ORDERS = DataSet(
    name="orders",
    columns={
        "o_orderkey": "bigint",
        "o_custkey": "bigint",
        "o_orderstatus": "text",
        "o_totalprice": MONEY,
        "o_orderdate": "date",
        "o_orderpriority": "text",
        "o_clerk": "text",
        "o_shippriority": "bigint",
        "o_comment": "text",
    },
    key=("o_orderkey",),
)
"""The parents of `TPCH`'s rows."""

ACCOUNTS = DataSet(
    name="accounts",
    columns={f"a_{name}": MIXED.columns[name] for name in ("id", "name", "country", "note", "amount", "born_on")},
    key=("a_id",),
    nullable=("a_note", "a_amount", "a_born_on"),
)
"""The parents of `MIXED`'s rows."""

CSV_FILES = {"ingest_crlf": "crlf.csv", "ingest_quoted": "quoted.csv"}
"""The workloads that read the same rows from a CSV file of their own."""
INGESTS = ("ingest", *CSV_FILES, "ingest_rejects")
"""A peer does all of these alike. No row is bad, so its plain read stands in for one that keeps rejects."""
HEAD = "head"
"""The name of the files with a set's first rows, for the JSON Lines workloads."""


@dataclass(frozen=True)
class Inputs:
    """One data set on disk: the same rows in three formats, and the raw files that the workload needs besides."""

    data: DataSet
    folder: Path
    workload: str

    def raw_named(self, name: str) -> Path:
        return self.folder / f"{name}.arrow"

    @property
    def csv(self) -> Path:
        return self.folder / CSV_FILES.get(self.workload, "input.csv")

    @property
    def jsonl(self) -> Path:
        return self.folder / f"{HEAD}.jsonl"

    @property
    def head(self) -> Path:
        return self.raw_named(HEAD)

    @property
    def raw(self) -> Path:
        return self.raw_named("input")

    @property
    def parquet(self) -> Path:
        return self.folder / "input.parquet"
