"""Makes each data set once and caches it. pyarrow writes the binary inputs, so they favour no contender."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from harness import mixed
from harness.arrow import schema_of
from harness.sets import DataSet, Inputs

REVISION = 1
"""Part of each cached folder's name: raise it when a generator's output changes."""
BATCH_ROWS = 65_536
ROW_GROUP_ROWS = 2 * BATCH_ROWS
MIXED_ROWS = 1_560_000
SMALL_ROWS = 1_000


def prepare(data: DataSet, cache: Path, scale: float) -> Inputs:
    """Returns the set's files, generating them if need be. An interrupted run caches nothing."""
    inputs = Inputs(data, cache / f"{data.name}-scale{scale:g}-r{REVISION}")
    if not inputs.folder.exists():
        print(f"generating {inputs.folder}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Inputs(data, Path(scratch) / "draft")
            draft.folder.mkdir()
            _write_binary(draft, GENERATORS[data.name](draft, scale))
            draft.folder.rename(inputs.folder)
    return inputs


def _lineitem(inputs: Inputs, scale: float) -> pa.Table:
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    tpchgen = shutil.which("tpchgen-cli", path=search)
    if tpchgen is None:
        sys.exit("error: tpchgen-cli was not found\n  help: install benches/requirements.txt")
    with inputs.csv.open("wb") as file:
        subprocess.run([tpchgen, "csv", "-s", str(scale), "-T", "lineitem", "--stdout"], stdout=file, check=True)
    return csv.read_csv(inputs.csv, convert_options=csv.ConvertOptions(column_types=schema_of(inputs.data)))


def _mixed(inputs: Inputs, rows: int) -> pa.Table:
    table = pa.Table.from_batches(mixed.batches(rows), schema_of(inputs.data))
    with inputs.csv.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        file.writelines(_csv_chunks(table.to_batches()))
    return table


def _csv_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Buffer]:
    """Quotes only the values that need it, as most producers do; pyarrow's own writer quotes all text."""
    for batch in batches:
        lines = pc.binary_join_element_wise(*map(_csv_field, batch.columns), ",", null_handling="replace")
        yield pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
        yield b"\n"


def _csv_field(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column.cast(pa.string())
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, '[",\r\n]'), quoted, column)


def _write_binary(inputs: Inputs, table: pa.Table) -> None:
    with pa.ipc.new_file(inputs.raw, table.schema) as writer:
        for start in range(0, len(table), BATCH_ROWS):
            writer.write_table(table.slice(start, BATCH_ROWS).combine_chunks())
    pq.write_table(table, inputs.parquet, row_group_size=ROW_GROUP_ROWS, compression="snappy")


GENERATORS: dict[str, Callable[[Inputs, float], pa.Table]] = {
    "tpch": _lineitem,
    "mixed": lambda inputs, scale: _mixed(inputs, round(MIXED_ROWS * scale)),
    "small": lambda inputs, _scale: _mixed(inputs, SMALL_ROWS),
}
"""For each set, a function that writes its CSV file and returns its rows."""
