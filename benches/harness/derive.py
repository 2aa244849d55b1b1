"""Seeded variations of a data set's rows, for the sorts, joins and partitions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness import mixed
from harness.sets import ACCOUNTS

SEED = 20260102
ROWS_PER_ACCOUNT = 4


def shuffled(table: pa.Table) -> pa.Table:
    return table.take(np.random.default_rng(SEED).permutation(len(table)))


def heavy_date(lineitem: pa.Table) -> pa.Table:
    """Nine rows in ten, all through the file, ship on one day."""
    dates = lineitem["l_shipdate"]
    heavy = np.random.default_rng(SEED).random(len(dates)) < 0.9
    return with_columns(lineitem, l_shipdate=pc.if_else(heavy, dates[0], dates))


def heavy_order(lineitem: pa.Table) -> pa.Table:
    """The middle half of the rows belong to one order. Its lines are renumbered, so the key is unique and in order."""
    keys, lines = (lineitem[name].to_numpy().copy() for name in ("l_orderkey", "l_linenumber"))
    start, count = len(keys) // 4, len(keys) // 2
    keys[start : start + count] = keys[start]
    lines[start : start + count] = lines[start] + np.arange(count)
    return with_columns(lineitem, l_orderkey=keys, l_linenumber=lines)


def with_suppliers(lineitem: pa.Table, count: int) -> pa.Table:
    """Each row gets one of so many suppliers, at random."""
    return with_columns(lineitem, l_suppkey=np.random.default_rng(SEED).integers(1, count + 1, len(lineitem)))


def accounts(rows: pa.Table) -> pa.Table:
    """The parents of `by_account(rows)`."""
    table = pa.Table.from_batches(mixed.batches(_account_count(rows)))
    return table.rename_columns([f"a_{name}" for name in table.column_names]).select(list(ACCOUNTS.columns))


def by_account(rows: pa.Table) -> pa.Table:
    """The mixed rows with new account ids, which repeat and ascend. As many are null as before, and those come last."""
    ids = np.sort(np.random.default_rng(SEED).integers(1, _account_count(rows) + 1, len(rows)))
    nulls = np.arange(len(rows)) >= len(rows) - rows["account_id"].null_count
    return with_columns(rows, account_id=pa.array(ids, mask=nulls))


def _account_count(rows: pa.Table) -> int:
    return max(1, len(rows) // ROWS_PER_ACCOUNT)


def with_columns(table: pa.Table, **columns: object) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names}, table.schema)
