"""Other programs read a raw file after every kind of write, and their files can be added to."""

from random import Random
from typing import Literal

import polars as pl
import pyarrow as pa
import pytest

import reference
import tables
from driver import Rawflow, any_limits
from reference import any_keys, assert_same, spelt

Compression = Literal["lz4", "zstd"] | None
COMPRESSIONS = [None, "lz4", "zstd"]


def assert_everyone_reads(rawflow: Rawflow, expected: pa.Table) -> None:
    path = rawflow.folder / "out.arrow"
    assert_same(rawflow.read(path.name), expected)
    assert_same(pa.ipc.open_stream(path.read_bytes().removeprefix(b"ARROW1").lstrip(b"\0")).read_all(), expected)
    assert_same(pl.read_ipc(path).to_arrow().cast(expected.schema), expected)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_series_of_writes(rawflow: Rawflow, rng: Random, compression: Compression) -> None:
    pools = tables.key_pools(rng, rng.choice(list(tables.KEYS)))
    keys, pools = any_keys(rng, pools), pools | tables.payload_pools(rng)
    options = {"sort_by": spelt(keys)} | ({"compression": compression} if compression else {})
    stored = tables.table(rng, pools, 0)
    for mode in ["create_once", *rng.sample(["append"] * 3 + ["merge", "truncate_and_append", "create_always"], 6)]:
        rows = tables.table(rng, pools, tables.any_size(rng, 3000))
        rawflow.write("t.arrow", tables.encoded(rng, rows))
        rawflow.call("run", rawflow.job(["t"], write=mode, **options), *any_limits(rng))
        kept = [stored] if mode in ("append", "merge") else []
        stored = pa.concat_tables([*kept, reference.sort(rows, keys)])
        stored = reference.sort(stored, keys) if mode == "merge" else stored
        assert_everyone_reads(rawflow, stored)
        rawflow.call("convert", "out.arrow", "back.arrow")
        assert_same(rawflow.read("back.arrow"), reference.sort(stored, keys))


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
def test_files_of_other_programs(rawflow: Rawflow, rng: Random, writer: str, compression: Compression) -> None:
    pools = {kind: tables.pool(rng, kind, 50) for kind in tables.KINDS if kind != "time"}  # Polars has only nanoseconds
    parts = [tables.table(rng, pools, tables.any_size(rng, 1000)) for _ in range(3)]
    path = rawflow.folder / "out.arrow"
    if writer == "polars":
        pl.DataFrame(parts[0]).write_ipc(path, compression=compression or "uncompressed")
    else:
        with pa.ipc.new_file(path, parts[0].schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
            file.write_table(parts[0], 300)
    schema = rawflow.read(path.name).schema
    for part in parts[1:]:
        rawflow.write("t.arrow", part)
        rawflow.call("run", rawflow.job(["t"], write="append"))
    expected = pa.concat_tables(parts)
    # A file without rows is written anew, in rawflow's own layouts.
    assert rawflow.read(path.name).schema == schema or len(parts[0]) == 0
    assert_same(rawflow.read(path.name).cast(expected.schema), expected)
    assert_same(pl.read_ipc(path).to_arrow().cast(expected.schema), expected)
