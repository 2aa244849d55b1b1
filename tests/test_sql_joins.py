"""SQL's joins agree with DuckDB, whether they merge stored orders, hash, or find no room and sort."""

from random import Random

import numpy as np
import pyarrow as pa
import pytest

import tables
from driver import THREADS, TINY, Rawflow, any_limits
from reference import any_keys, assert_answers, spelt

PAIRS = "select a.k, a.id, a.t, b.k, b.id, b.t from a {side} join b on "

# `{side}` is each kind of join, and `{no}` is `not` or nothing.
QUERIES = {
    "one key": PAIRS + "a.k = b.k",
    "two keys": PAIRS + "a.g = b.g and a.k = b.k",
    "residual": PAIRS + "a.k = b.k and a.v < b.v",
    "conditions on one side": PAIRS + "a.k = b.k and b.v > 50 where a.v is null or a.v > 20",
    "nulls match": PAIRS + "(a.k is not distinct from b.k) and (a.id % 500 is not distinct from b.id % 500)",
    "under an aggregate": "select b.k, count(*), sum(a.v), max(a.t) from a {side} join b on a.k = b.k group by b.k",
    "under a window": """select a.id, b.id, count(*) over (partition by a.k), rank() over (order by b.k)
        from a {side} join b on a.k = b.k""",
    "under a join": "select a.id, b.id, c.id, c.t from a {side} join b on a.k = b.k {side} join c on b.k = c.k",
    "of an aggregate": """select a.id, s.* from a
        {side} join (select k, count(*) as n, min(t) as t from b group by k) s on a.k = s.k""",
    "in": "select * from a where k {no} in (select k from b)",
    "in without nulls": "select * from a where k {no} in (select k from b where k is not null)",
    "in nothing": "select * from a where k {no} in (select k from b where v > 1000)",
    "correlated in": "select * from a where v {no} in (select v from b where b.k = a.k)",
    "in or": "select * from a where v < 9 or k {no} in (select k from b)",
    "exists": "select * from a where {no} exists (select 1 from b where b.k = a.k)",
    "exists with a residual": "select * from a where {no} exists (select 1 from b where b.k = a.k and b.v > a.v)",
    "exists or": "select * from a where v < 9 or {no} exists (select 1 from b where b.k = a.k)",
}

# Those that must use the stored order, so that the tests do reach the merge join.
MERGED = ["one key", "two keys", "exists"]


def variants(template: str) -> list[str]:
    sides = ["inner", "left", "right", "full"]
    return sorted({template.format(side=side, no=no) for side in sides for no in ["", "not"]})


def three_tables(rng: Random) -> dict[str, pa.Table]:
    """Each has about one row for each key, and too many for a hash table of 1 MB."""
    size = 14_000 * tables.SCALE
    keys = pa.array(np.arange(size) - 100).cast(rng.choice([pa.int32(), pa.int64(), pa.string(), pa.decimal128(20, 1)]))
    pools = {"g": pa.array(range(3)), "v": pa.array(range(100)), "t": tables.pool(rng, "long_text", 50)}

    def one() -> pa.Table:
        rows = tables.table(rng, pools, rng.randint(size * 3 // 4, size))
        return rows.add_column(0, "k", tables.column(rng, keys, len(rows), nulls=rng.choice([0, 0.02])))

    return {name: one() for name in "abc"}


@pytest.mark.parametrize("name", QUERIES)
def test_on_sorted_files(rawflow: Rawflow, rng: Random, name: str) -> None:
    given, keys = three_tables(rng), spelt(any_keys(rng, ["k", "g"]))
    for table, rows in given.items():
        rawflow.write_sorted(f"{table}.arrow", tables.split(rng, rows, rng.randint(1, 2)), keys)
    for sql in variants(QUERIES[name]):
        if name in MERGED:
            assert "merge join" in rawflow.call("explain", rawflow.job(given, {"sql": sql}))
        assert_answers(rawflow.run(rawflow.job(given, {"sql": sql}), *any_limits(rng)), sql, ordered=False, **given)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("name", QUERIES)
def test_without_room_for_a_hash_table(rawflow: Rawflow, rng: Random, name: str) -> None:
    given = three_tables(rng)
    for table, rows in given.items():
        rawflow.write(f"{table}.arrow", rows, tables.batch_rows(rng))
    for sql in variants(QUERIES[name]):
        actual = rawflow.run(rawflow.job(given, {"sql": sql}), TINY, rng.choice(THREADS))
        assert_answers(actual, sql, ordered=False, **given)
