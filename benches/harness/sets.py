"""The data sets, and where a run finds its files. Peers import this, so it imports no data library."""

from dataclasses import dataclass, replace
from pathlib import Path

MONEY = "decimal(15,2)"


@dataclass(frozen=True)
class DataSet:
    name: str
    columns: dict[str, str]
    """Column names and their SQL types, spelled as in a rawflow job."""
    group_by: tuple[str, ...]
    sums: tuple[str, ...]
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
    group_by=("country",),
    sums=("quantity", "amount"),
    nullable=("account_id", "note", "quantity", "amount", "rating", "active", "born_on"),
    multiline=True,
)

SMALL = replace(MIXED, name="small")

SETS = {data.name: data for data in (TPCH, MIXED, SMALL)}


@dataclass(frozen=True)
class Inputs:
    """One data set on disk: the same rows in three formats."""

    data: DataSet
    folder: Path

    @property
    def csv(self) -> Path:
        return self.folder / "input.csv"

    @property
    def raw(self) -> Path:
        return self.folder / "input.arrow"

    @property
    def parquet(self) -> Path:
        return self.folder / "input.parquet"
