"""Loads agree with the model when one key fills several batches, and when digests and sorts outgrow the budget."""

from random import Random
from typing import Any

import numpy as np
import pyarrow as pa
import pytest

import tables
from driver import THREADS, TINY, Rawflow
from history_model import Load
from staging import INSTANT, Staged, day, views

LARGE = 24_000 * tables.SCALE
REPEATS = 20_500 * tables.SCALE

at_each_budget = pytest.mark.parametrize("memory", [[TINY], []], ids=["tiny", "ample"])


def large(rng: Random, keys: Any, values: Any) -> pa.Table:
    """In any order, with a key of two columns that may be null."""
    keys, order = np.asarray(keys), np.random.default_rng(rng.getrandbits(64)).permutation(len(keys))
    texts = pa.array([None, "", *(f"a long prefix that many keys share/{number}" for number in range(5))])
    numbers = pa.array(keys // 7, mask=keys // 7 == 9)
    return pa.table({"text": texts.take(keys % 7), "number": numbers, "n": np.asarray(values)}).take(order)


@at_each_budget
def test_large_snapshots(rawflow: Rawflow, rng: Random, memory: list[str]) -> None:
    bulk = np.random.default_rng(rng.getrandbits(64))

    def snapshot(changes: float) -> pa.Table:
        keys = np.flatnonzero(bulk.random(LARGE) < 0.97)
        return large(rng, keys, bulk.integers(1, 3, len(keys)) * (bulk.random(len(keys)) < changes))

    staged = Staged(rawflow, rng, ["text", "number"])
    for threads, (number, changes) in zip(rng.sample(THREADS, 3), [(1, 0), (3, 0.5), (2, 0.02)], strict=True):
        staged.fixed_limits = [threads, *memory]
        assert staged.load(Load(snapshot(changes), day(number)))
    # A row that has not changed, and so is not sorted unless it comes again.
    unchanged = views(rawflow)["TCurrent"]
    assert not staged.load(Load(pa.concat_tables([unchanged, unchanged[:1]]), day(4)))
    assert staged.load(Load(snapshot(0.02)[:9000], day(4), is_full=False))
    staged.purge("n = 2", lambda version: version.row[2] == 2)
    staged.check_views()
    staged.check_log()


@at_each_budget
def test_many_copies_of_one_row(rawflow: Rawflow, rng: Random, memory: list[str]) -> None:
    def copies(count: int) -> pa.Table:
        keys = [*[30] * count, *rng.choices(range(2000), k=3000)]
        return large(rng, keys, [0] * len(keys))

    staged = Staged(rawflow, rng, [])
    counts = {1: REPEATS, 3: REPEATS + rng.choice([-9000, -1, 1, 9000]), 2: rng.choice([0, 100, REPEATS + 1])}
    for threads, (number, count) in zip(rng.sample(THREADS, 3), counts.items(), strict=True):
        staged.fixed_limits = [threads, *memory]
        assert staged.load(Load(copies(count), day(number)))
    assert staged.load(Load(copies(REPEATS + 500), day(4), is_full=False))
    staged.check()


@at_each_budget
def test_many_changes_of_one_key(rawflow: Rawflow, rng: Random, memory: list[str]) -> None:
    keys = [*[30] * REPEATS, *rng.choices(range(60), k=3000)]
    rows = large(rng, keys, rng.choices(range(4), k=len(keys)))
    rows = rows.append_column("at", pa.array(day(1) // 1000 + np.arange(len(keys)), INSTANT))
    rows = rows.append_column("op", pa.array(rng.choices("DUUU", k=len(keys))))

    def feed(part: pa.Table, number: int) -> Load:
        part = part.take(rng.sample(range(len(part)), len(part)))
        return Load(part, day(number), is_full=False, is_dated=True, has_deletes=True, ignore=("op", "at"))

    staged = Staged(rawflow, rng, ["text", "number"])
    parts = [rows[: len(rows) // 2], pa.concat_tables([rows, rows[-500:]]), rows[9000:]]
    for number, (threads, part) in enumerate(zip(rng.sample(THREADS, 3), parts, strict=True), 2):
        staged.fixed_limits = [threads, *memory]
        assert staged.load(feed(part, number))
    assert not staged.model.counts
    # As a snapshot, they have that key too often.
    assert not staged.load(Load(rows, day(9), ignore=("op", "at")))
    staged.check_views()
    staged.check_log()
