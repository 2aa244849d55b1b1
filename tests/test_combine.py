"""`union` and `merge` match columns by name and keep the order of their inputs."""

from random import Random

import pyarrow as pa
import pytest

import reference
import tables
from driver import Rawflow
from reference import Key, any_keys, assert_same, spelt


def inputs(rawflow: Rawflow, rng: Random) -> tuple[dict[str, pa.Table], list[Key]]:
    """Writes some files, sorted or not, and returns their rows as a reader gives them, and the keys."""
    pools = tables.key_pools(rng, rng.choice(list(tables.KEYS)))
    keys, pools = any_keys(rng, pools), pools | tables.payload_pools(rng)
    given: dict[str, pa.Table] = {}
    for name in "abcd"[: rng.randint(2, 4)]:
        rows = tables.table(rng, pools, tables.any_size(rng, 10_000))
        stored = rows.select(rng.sample(rows.column_names, rows.num_columns)) if given else rows
        if rng.random() < 0.5:
            rawflow.write_sorted(f"{name}.arrow", tables.split(rng, stored, rng.randint(1, 3)), spelt(keys))
            given[name] = reference.sort(rows, keys)
        else:
            rawflow.write(f"{name}.arrow", tables.encoded(rng, stored), tables.batch_rows(rng))
            given[name] = rows
    return given, keys


@pytest.mark.seeds(4)
def test_union(rawflow: Rawflow, rng: Random) -> None:
    given, _ = inputs(rawflow, rng)
    job = rawflow.job(given, {"union": {"from": list(given)}})
    assert_same(rawflow.run_at_all_limits(rng, job), pa.concat_tables(given.values()))


@pytest.mark.seeds(8)
def test_merge(rawflow: Rawflow, rng: Random) -> None:
    given, keys = inputs(rawflow, rng)
    keys = keys[: rng.randint(1, len(keys))]
    job = rawflow.job(given, {"merge": {"from": list(given), "by": spelt(keys)}})
    assert_same(rawflow.run_at_all_limits(rng, job), reference.sort(pa.concat_tables(given.values()), keys))
