"""Every way to ask for a sort is stable, agrees with DuckDB, and writes the same bytes at any limits."""

from random import Random

import numpy as np
import pyarrow as pa
import pytest

import reference
import tables
from driver import TINY, Rawflow, any_limits
from reference import Key, any_keys, assert_same, spelt


def unsorted(rawflow: Rawflow, rng: Random, kind: str | None = None) -> tuple[pa.Table, list[Key]]:
    """Writes t.arrow, and returns its rows and some keys."""
    pools = tables.key_pools(rng, kind or rng.choice(list(tables.KEYS)))
    rows = tables.table(rng, pools | tables.payload_pools(rng), tables.any_size(rng, 30_000))
    keys = any_keys(rng, pools)
    if rng.random() < 0.2:
        rows = pa.concat_tables(reference.sort(part, keys) for part in tables.split(rng, rows, 2))
    rawflow.write("t.arrow", tables.encoded(rng, rows), tables.batch_rows(rng))
    return rows, keys


@pytest.mark.parametrize("kind", tables.KEYS)
def test_sort_step(rawflow: Rawflow, rng: Random, kind: str) -> None:
    rows, keys = unsorted(rawflow, rng, kind)
    job = rawflow.job(["t"], {"sort": {"from": "t", "by": spelt(keys)}})
    assert_same(rawflow.run_at_all_limits(rng, job), reference.sort(rows, keys))


@pytest.mark.seeds(8)
def test_distinct_keeps_the_first_row_of_each_key(rawflow: Rawflow, rng: Random) -> None:
    rows, keys = unsorted(rawflow, rng)
    job = rawflow.job(["t"], {"sort": {"from": "t", "by": spelt(keys), "distinct": True}})
    assert_same(rawflow.run_at_all_limits(rng, job), reference.sort(rows, keys, distinct=True))


@pytest.mark.seeds(4)
def test_sink_sort_by(rawflow: Rawflow, rng: Random) -> None:
    rows, keys = unsorted(rawflow, rng)
    job = rawflow.job(["t"], sort_by=spelt(keys))
    assert_same(rawflow.run_at_all_limits(rng, job), reference.sort(rows, keys))
    assert rawflow.runs("out.arrow") == ([len(rows)] if len(rows) else [])


@pytest.mark.seeds(3)
@pytest.mark.parametrize("limit, offset", [(None, 0), (None, 100), (10, 0), (1000, 7), (12_000, 9000)])
def test_order_by(rawflow: Rawflow, rng: Random, limit: int | None, offset: int) -> None:
    rows, keys = unsorted(rawflow, rng)
    sql = f"select * from t order by {', '.join(spelt(keys))}"
    sql += (f" limit {limit}" if limit else "") + (f" offset {offset}" if offset else "")
    expected = reference.sort(rows, keys, total_order=True)[offset:][:limit]
    assert_same(rawflow.run_at_all_limits(rng, rawflow.job(["t"], {"sql": sql})), expected)


@pytest.mark.seeds(6)
def test_a_file_of_runs_is_sorted_again_by_other_keys(rawflow: Rawflow, rng: Random) -> None:
    pools = tables.key_pools(rng, rng.choice(list(tables.KEYS)))
    rows, stored = tables.table(rng, pools | tables.payload_pools(rng), 10_000 * tables.SCALE), any_keys(rng, pools)
    rawflow.write_sorted("t.arrow", tables.split(rng, rows, rng.randint(1, 4)), spelt(stored))
    keys = rng.choice([stored[:1], stored[::-1], [*stored, Key("p0")], any_keys(rng, pools)])
    distinct = rng.random() < 0.5
    job = rawflow.job(["t"], {"sort": {"from": "t", "by": spelt(keys), "distinct": distinct}})
    assert_same(rawflow.run(job, *any_limits(rng)), reference.sort(reference.sort(rows, stored), keys, distinct))


@pytest.mark.parametrize("locale", ["de", "sv", "es"])
def test_locales(rawflow: Rawflow, rng: Random, locale: str) -> None:
    words = pa.array("".join(rng.choices("aAäÄåoöOnñNszZeéE", k=rng.randrange(7))) for _ in range(3000))
    rows = tables.table(rng, {"k": words} | tables.payload_pools(rng), 20_000 * tables.SCALE)
    rawflow.write("t.arrow", tables.encoded(rng, rows))
    job = rawflow.job(["t"], sort_by=[{"column": "k", "locale": locale}])
    assert_same(rawflow.run_at_all_limits(rng, job), reference.sort(rows, [Key("k", f" collate {locale}")]))


@pytest.mark.parametrize("by", ["k", "text"])
def test_rows_larger_than_the_budget(rawflow: Rawflow, rng: Random, by: str) -> None:
    texts = pa.array("x" * size + tables.short_text(rng) for size in [0, 10, 70_000, 70_000, 1_200_000] * 2)
    rows = tables.table(rng, {"k": tables.pool(rng, "int32", 9), "text": texts}, 40 * tables.SCALE)
    rawflow.write("t.arrow", rows)
    job = rawflow.job(["t"], sort_by=[by])
    assert_same(rawflow.run_at_all_limits(rng, job), reference.sort(rows, [Key(by)]))


def test_hundreds_of_columns(rawflow: Rawflow, rng: Random) -> None:
    pools = {f"c{n}": tables.pool(rng, rng.choice(list(tables.KINDS)), 9) for n in range(200)}
    rows = tables.table(rng, pools, 1500 * tables.SCALE)
    rawflow.write("t.arrow", rows)
    job = rawflow.job(["t"], sort_by=["id desc"])
    assert_same(rawflow.run(job, TINY), rows.take(np.arange(len(rows))[::-1]))
