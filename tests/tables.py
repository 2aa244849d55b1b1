"""Random tables. A column is drawn from a pool of values, so that keys tie and match, and the pool has the extremes."""

import os
import struct
from collections.abc import Callable
from decimal import Decimal
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

SCALE = int(os.environ.get("RAWFLOW_ROWS", 1))

Draw = Callable[[Random], Any]


def between(low: int, high: int) -> Draw:
    def draw(rng: Random) -> int:
        reach = 1 << rng.randrange(high.bit_length() + 2)
        return min(max(rng.randint(-reach, reach), low), high)

    return draw


def integer(name: str) -> tuple[pa.DataType, Draw]:
    return pa.type_for_alias(name), between(int(np.iinfo(name).min), int(np.iinfo(name).max))


def decimal(precision: int, scale: int) -> tuple[pa.DataType, Draw]:
    digits = between(1 - 10**precision, 10**precision - 1)
    return pa.decimal128(precision, scale), lambda rng: Decimal(f"{digits(rng)}e-{scale}")


def double(rng: Random) -> float:
    negative_nan = struct.unpack(">d", bytes.fromhex("fff8000000000001"))[0]
    odd = [0.0, -0.0, float("nan"), negative_nan, float("inf"), float("-inf"), 5e-324]
    return float(rng.choice(odd)) if rng.random() < 0.3 else rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 30)


def short_text(rng: Random) -> str:
    return "".join(rng.choices("\0\1 aAbz\x7fé\uffff😀", k=rng.randrange(6)))


def long_text(rng: Random) -> str:
    """Prefixes end on both sides of the lengths at which keys are cut or inlined."""
    return ("https://example.org/" * 5)[: rng.choice([7, 8, 11, 12, 15, 16, 31, 32, 90])] + short_text(rng)


KEYS: dict[str, tuple[pa.DataType, Draw]] = {
    **{name: integer(name) for name in ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]},
    "money": decimal(12, 2),
    "rate": decimal(18, 6),
    "wide_decimal": decimal(38, 10),
    "float": (pa.float32(), double),
    "double": (pa.float64(), double),
    "boolean": (pa.bool_(), lambda rng: rng.random() < 0.5),
    "date": (pa.date32(), between(-700_000, 2_900_000)),
    "time": (pa.time64("us"), between(0, 86_399_999_999)),
    "timestamp": (pa.timestamp("us"), between(-(2**52), 2**52)),
    "nanoseconds": (pa.timestamp("ns"), between(-(2**62), 2**62)),
    "timestamptz": (pa.timestamp("us", "UTC"), between(-(2**52), 2**52)),
    "short_text": (pa.string(), short_text),
    "long_text": (pa.string(), long_text),
    "prefixed_text": (pa.string(), lambda rng: "customer/0000000000/" + short_text(rng)),
    "binary": (pa.binary(), lambda rng: bytes(rng.choices(b"\0\1\x7f\x80\xff", k=rng.choice([0, 1, 7, 8, 9, 17])))),
}

KINDS = KEYS | {
    "list": (pa.list_(pa.string()), lambda rng: [rng.choice([None, short_text(rng)]) for _ in range(rng.randrange(4))]),
    "struct": (
        pa.struct({"n": pa.int32(), "tags": pa.list_(pa.bool_())}),
        lambda rng: {"n": rng.choice([None, rng.randrange(9)]), "tags": rng.choice([None, [], [True, None]])},
    ),
}


def pool(rng: Random, kind: str, size: int) -> pa.Array:
    data_type, draw = KINDS[kind]
    return pa.array([draw(rng) for _ in range(size)], data_type)


def column(rng: Random, values: pa.Array, rows: int, nulls: float | None = None) -> pa.Array:
    bulk = np.random.default_rng(rng.getrandbits(64))
    nulls = rng.choice([0, 0, 0.02, 0.4]) if nulls is None else nulls
    return values.take(pa.array(bulk.integers(len(values), size=rows), mask=bulk.random(rows) < nulls))


def any_size(rng: Random, most: int) -> int:
    return rng.choice([0, 1, rng.randrange(300), *(rng.randint(most // 2, most) * SCALE for _ in range(5))])


def table(rng: Random, pools: dict[str, pa.Array], rows: int, number: str = "id") -> pa.Table:
    """A column from each pool, and the row's number."""
    return pa.table({name: column(rng, values, rows) for name, values in pools.items()} | {number: np.arange(rows)})


def key_pools(rng: Random, first: str) -> dict[str, pa.Array]:
    kinds = [first, *rng.choices(list(KEYS), k=rng.randrange(3))]
    return {f"k{n}": pool(rng, kind, rng.choice([3, 40, 3000])) for n, kind in enumerate(kinds)}


def payload_pools(rng: Random, prefix: str = "p") -> dict[str, pa.Array]:
    kinds = ["long_text", *rng.choices([*KEYS, *["list", "struct"] * 6], k=rng.randrange(3))]
    return {f"{prefix}{n}": pool(rng, kind, 50) for n, kind in enumerate(kinds)}


def split(rng: Random, rows: pa.Table, parts: int) -> list[pa.Table]:
    cuts = [0, *sorted(rng.randint(0, len(rows)) for _ in range(parts - 1)), len(rows)]
    return [rows.slice(start, end - start) for start, end in pairwise(cuts)]


def encoded(rng: Random, rows: pa.Table) -> pa.Table:
    """The same values, with text and bytes in any of the layouts that Arrow has for them."""
    layouts = {
        pa.string(): [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
        pa.binary(): [pa.binary(), pa.large_binary(), pa.binary_view()],
    }
    types = {field.name: rng.choice(layouts.get(field.type, [field.type])) for field in rows.schema}
    return rows.combine_chunks().cast(pa.schema(types))


def batch_rows(rng: Random) -> int | None:
    return rng.choice([None, 777, 8192])
