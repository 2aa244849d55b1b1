"""Seeded later states of a data set, in key order. A row that changes gets a larger `changing` column."""

from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from harness.derive import with_columns
from harness.loads import CHANGED, CHANGED_DAILY, DAYS, GONE, NEW
from harness.sets import DataSet

SEED = 20260103
Numbers = NDArray[np.int64]


def changing(data: DataSet) -> str:
    """A column of money that the set's query adds up."""
    return data.sums[-1]


def second(data: DataSet, rows: pa.Table) -> pa.Table:
    """New rows are copies of old ones, with keys beyond the last."""
    changed, gone, copied = _fates(len(rows))
    new = shifted(data, rows.filter(copied), last_key(data, rows))
    return pa.concat_tables([raised(data, rows, changed.astype(np.int64)).filter(~gone), new])


def closed(rows: pa.Table) -> pa.Table:
    """The rows whose version `second` ends."""
    changed, gone, _ = _fates(len(rows))
    return rows.filter(changed | gone)


def daily(data: DataSet, rows: pa.Table) -> Iterator[pa.Table]:
    """The changed rows of each day, from day 1."""
    picks = _daily_picks(len(rows))
    picked, count = rows.take(picks.ravel()), picks.shape[1]
    for day in range(1, DAYS + 1):
        yield raised(data, picked.slice((day - 1) * count, count), np.full(count, day))


def after_daily(data: DataSet, rows: pa.Table) -> pa.Table:
    last_day = np.zeros(len(rows), np.int64)
    for day, picks in enumerate(_daily_picks(len(rows)), 1):
        last_day[picks] = day
    return raised(data, rows, last_day)


def raised(data: DataSet, rows: pa.Table, cents: Numbers) -> pa.Table:
    """Adds so many cents to each row. A null stays only where that is none."""
    old = rows[changing(data)]
    step = pc.multiply(pa.array(cents).cast(pa.decimal128(19, 0)), Decimal("0.01"))
    new = pc.add(old.fill_null(0), step).cast(old.type)
    return with_columns(rows, **{changing(data): pc.if_else(cents > 0, new, old)})


def shifted(data: DataSet, rows: pa.Table, by: int | Numbers) -> pa.Table:
    return with_columns(rows, **{data.key[0]: pc.add(rows[data.key[0]], by)})


def last_key(data: DataSet, rows: pa.Table) -> int:
    return int(rows[data.key[0]][-1].as_py())


def _fates(rows: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows change, which go and which are copied, all through the table."""
    rank = np.random.default_rng(SEED).permutation(rows) / rows
    return rank < CHANGED, (rank >= CHANGED) & (rank < CHANGED + GONE), rank >= 1 - NEW


def _daily_picks(rows: int) -> Numbers:
    rng, count = np.random.default_rng(SEED), max(1, round(rows * CHANGED_DAILY))
    return np.sort([rng.choice(rows, count, replace=False) for _ in range(DAYS)])
