"""Makes each data set once and caches it. pyarrow writes the binary inputs, so they favour no contender."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from harness import derive, mixed, record_files, snapshots, text
from harness.arrow import BATCH_ROWS, read_raw, schema_of, write_raw
from harness.cache import cached
from harness.layouts import TEXT_FILE, VARIANTS, layout_of
from harness.loads import SECOND
from harness.ordering import raw_files
from harness.partitions import FEW_KEYS, MANY_KEYS
from harness.sets import CSV_FILES, HEAD, ORDERS, DataSet, Inputs

REVISION = 1
"""Part of each cached folder's name: raise it when a generator's output changes."""
ROW_GROUP_ROWS = 2 * BATCH_ROWS
MIXED_ROWS = 1_560_000
SMALL_ROWS = 1_000
HEAD_ROWS = 1_000_000


def prepare(data: DataSet, workload: str, cache: Path, scale: float) -> Inputs:
    """Returns the files that the workload reads, generating them if need be. An interrupted run caches nothing."""
    inputs = Inputs(data, cache / f"{data.name}-scale{scale:g}-r{REVISION}", workload)
    if not inputs.folder.exists():
        print(f"generating {inputs.folder}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Inputs(data, Path(scratch) / "draft", "ingest")
            draft.folder.mkdir()
            _write_binary(draft, GENERATORS[data.name](draft, scale))
            draft.folder.rename(inputs.folder)
    for name in _raw_files(inputs):
        cached(inputs.raw_named(name), partial(_derive, name, inputs, scale))
    if workload in TEXTS:
        name, write = TEXTS[workload]
        cached(inputs.folder / name, partial(write, inputs))
    return inputs


def _raw_files(inputs: Inputs) -> list[str]:
    if inputs.workload in VARIANTS:
        return [layout_of(inputs).parent.file, layout_of(inputs).child.file]
    if inputs.workload in ("ingest_jsonl", "export_jsonl"):
        return [HEAD]
    return [SECOND] if inputs.workload == "persist" else raw_files(inputs)


def _derive(name: str, inputs: Inputs, scale: float, path: Path) -> None:
    write_raw(path, DERIVED[name](inputs, scale))


def _tpch(table: str, data: DataSet, scale: float, path: Path) -> pa.Table:
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    tpchgen = shutil.which("tpchgen-cli", path=search)
    if tpchgen is None:
        sys.exit("error: tpchgen-cli was not found\n  help: install benches/requirements.txt")
    with path.open("wb") as file:
        subprocess.run([tpchgen, "csv", "-s", str(scale), "-T", table, "--stdout"], stdout=file, check=True)
    return csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=schema_of(data)))


def _orders(inputs: Inputs, scale: float) -> pa.Table:
    with tempfile.TemporaryDirectory(dir=inputs.folder.parent) as scratch:
        return _tpch("orders", ORDERS, scale, Path(scratch) / "orders.csv")


def _mixed(inputs: Inputs, rows: int) -> pa.Table:
    table = pa.Table.from_batches(mixed.batches(rows), schema_of(inputs.data))
    text.write_csv(inputs.csv, table)
    return table


def _crlf(inputs: Inputs, path: Path) -> None:
    text.copy_with_crlf(replace(inputs, workload="ingest").csv, path)


def _write_binary(inputs: Inputs, table: pa.Table) -> None:
    write_raw(inputs.raw, table)
    pq.write_table(table, inputs.parquet, row_group_size=ROW_GROUP_ROWS, compression="snappy")


GENERATORS: dict[str, Callable[[Inputs, float], pa.Table]] = {
    "tpch": lambda inputs, scale: _tpch("lineitem", inputs.data, scale, inputs.csv),
    "mixed": lambda inputs, scale: _mixed(inputs, round(MIXED_ROWS * scale)),
    "small": lambda inputs, _scale: _mixed(inputs, SMALL_ROWS),
}
"""For each set, a function that writes its CSV file and returns its rows."""

TEXTS: dict[str, tuple[str, Callable[[Inputs, Path], None]]] = {
    "ingest_crlf": (CSV_FILES["ingest_crlf"], _crlf),
    "ingest_quoted": (CSV_FILES["ingest_quoted"], lambda inputs, path: text.write_quoted(path, read_raw(inputs.raw))),
    "ingest_jsonl": (f"{HEAD}.jsonl", lambda inputs, path: text.write_jsonl(path, read_raw(inputs.head))),
    "multirecord_read": (TEXT_FILE, record_files.write),
    "persist": (f"{SECOND}.csv", lambda inputs, path: text.write_csv(path, read_raw(inputs.raw_named(SECOND)))),
}
"""For each workload that reads a text file of its own, that file's name and a function that writes it."""

DERIVED: dict[str, Callable[[Inputs, float], pa.Table]] = {
    "orders": _orders,
    "shuffled_orders": lambda inputs, scale: derive.shuffled(_orders(inputs, scale)),
    "shuffled": lambda inputs, _scale: derive.shuffled(read_raw(inputs.raw)),
    "heavy_date": lambda inputs, _scale: derive.heavy_date(read_raw(inputs.raw)),
    "heavy_order": lambda inputs, _scale: derive.heavy_order(read_raw(inputs.raw)),
    "few_suppliers": lambda inputs, _scale: derive.with_suppliers(read_raw(inputs.raw), FEW_KEYS),
    "many_suppliers": lambda inputs, _scale: derive.with_suppliers(read_raw(inputs.raw), MANY_KEYS),
    "accounts": lambda inputs, _scale: derive.accounts(read_raw(inputs.raw)),
    "by_account": lambda inputs, _scale: derive.by_account(read_raw(inputs.raw)),
    HEAD: lambda inputs, _scale: read_raw(inputs.raw).slice(0, HEAD_ROWS),
    SECOND: lambda inputs, _scale: snapshots.second(inputs.data, read_raw(inputs.raw)),
}
"""For each raw file that a workload needs besides its set's own, a function that returns its rows."""
