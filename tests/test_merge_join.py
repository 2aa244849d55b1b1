"""`merge_join` gives DuckDB's pairs, ordered by key, then by left row, then by right row."""

from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import reference
import tables
from driver import Rawflow
from reference import assert_same

KINDS = ["inner", "left", "full"]


def joined(left: pa.Table, right: pa.Table, keys: dict[str, str], kind: str, nulls_match: bool) -> pa.Table:
    equals = "is not distinct from" if nulls_match else "="
    on = " and ".join(f"(l.{one} {equals} r.{other})" for one, other in keys.items())
    order = ", ".join(f"coalesce(l.{one}, r.{other})" for one, other in keys.items())
    sql = f"select l.n as l, r.n as r from l {kind} join r on {on} order by {order}, l.n, r.n"
    pairs = reference.query(sql, l=reference.numbered(left, keys), r=reference.numbered(right, keys.values()))
    columns = {name: left[name].take(pairs["l"]) for name in left.column_names}
    for name in right.column_names:
        values = right[name].take(pairs["r"])
        columns[name] = pc.coalesce(columns[name], values) if name in columns else values
    return pa.table(columns)


def check(
    rawflow: Rawflow, rng: Random, left: pa.Table, right: pa.Table, keys: dict[str, str], kind: str, nulls_match: bool
) -> None:
    for name, rows, by in [("l", left, list(keys)), ("r", right, list(keys.values()))]:
        if rng.random() < 0.4:
            rawflow.write_sorted(f"{name}.arrow", tables.split(rng, rows, rng.randint(1, 3)), by)
        else:
            rawflow.write(f"{name}.arrow", tables.encoded(rng, rows), tables.batch_rows(rng))
    step = {"merge_join": {"left": "l", "right": "r", "keys": keys, "kind": kind, "nulls_match": nulls_match}}
    actual = rawflow.run_at_all_limits(rng, rawflow.job(["l", "r"], step))
    assert_same(actual, joined(left, right, keys, kind, nulls_match))


def few_of_each_key(rng: Random, rows: pa.Table, keys: list[str]) -> pa.Table:
    """Keeps the join from growing with the square of its inputs."""
    sql = (
        f"select n from t qualify row_number() over (partition by {', '.join(keys)} order by n) <= {rng.randint(1, 3)}"
    )
    return rows.take(reference.query(f"{sql} order by n", t=reference.numbered(rows, keys))["n"])


@pytest.mark.seeds(3)
@pytest.mark.parametrize("nulls_match", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_random_keys(rawflow: Rawflow, rng: Random, kind: str, nulls_match: bool) -> None:
    pools = tables.key_pools(rng, rng.choice(list(tables.KEYS)))
    keys = {name: rng.choice([name, f"right_{name}"]) for name in pools}
    # Each side has a value that the other lacks.
    left_pools = {name: values[1:] for name, values in pools.items()} | tables.payload_pools(rng, "l")
    right_pools = {keys[name]: values[:-1] for name, values in pools.items()} | tables.payload_pools(rng, "r")
    left = tables.table(rng, left_pools, tables.any_size(rng, 12_000), "left_id")
    right = tables.table(rng, right_pools, tables.any_size(rng, 12_000), "right_id")
    if rng.random() < 0.5:
        left = few_of_each_key(rng, left, list(keys))
    else:
        right = few_of_each_key(rng, right, list(keys.values()))
    check(rawflow, rng, left, right, keys, kind, nulls_match)


@pytest.mark.parametrize(
    "kinds",
    [("int8", "int64"), ("uint32", "int16"), ("int64", "uint64"), ("money", "int32"), ("money", "rate")],
    ids="-".join,
)
def test_keys_of_different_types_match_by_value(rawflow: Rawflow, rng: Random, kinds: tuple[str, str]) -> None:
    def side(kind: str, name: str) -> pa.Table:
        own = tables.pool(rng, kind, 300)
        values = pa.concat_arrays([own, pa.array(range(100), pa.int8()).cast(own.type)])
        return tables.table(rng, {name: values}, 500, f"{name}_id")

    sides = [side(kind, name) for kind, name in zip(rng.sample(kinds, 2), "ab", strict=True)]
    check(rawflow, rng, sides[0], sides[1], {"a": "b"}, rng.choice(KINDS), rng.random() < 0.5)


@pytest.mark.parametrize("heavy", [5, None])
@pytest.mark.parametrize("side", ["left", "right"])
def test_one_key_with_more_rows_than_fit(rawflow: Rawflow, rng: Random, side: str, heavy: int | None) -> None:
    count = 6000 * tables.SCALE
    keys = pa.array([heavy] * count + [rng.randrange(10) for _ in range(50)], pa.int64())
    text = tables.column(rng, pa.array(letter * 1000 for letter in "abc"), len(keys), nulls=0.01)
    large = pa.table({"k": keys, "text": text, "large_id": np.arange(len(keys))})
    small = pa.table({"k": [heavy, 2, 11, heavy, 7, None], "small_id": range(6)})
    left, right = (large, small) if side == "left" else (small, large)
    check(rawflow, rng, left, right, {"k": "k"}, rng.choice(KINDS), nulls_match=rng.random() < 0.7)


@pytest.mark.parametrize("empty", ["left", "right", "both"])
def test_empty_sides(rawflow: Rawflow, rng: Random, empty: str) -> None:
    pools = {"k": tables.pool(rng, "short_text", 20)}
    left, right = (tables.table(rng, pools, 0 if empty in (side, "both") else 50, side) for side in ["left", "right"])
    check(rawflow, rng, left, right, {"k": "k"}, "full", nulls_match=False)
