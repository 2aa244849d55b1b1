"""DuckDB. It reads and writes Arrow files through pyarrow, and keeps row order by default."""

from pathlib import Path

import duckdb
import pyarrow.dataset

from harness.arrow import read_raw
from harness.peers.common import literal, read_ahead, write_raw
from harness.sets import Inputs

VERSION = duckdb.__version__
BATCH_ROWS = 65_536

db = duckdb.connect()
db.execute("set enable_progress_bar = false")


def _declared(inputs: Inputs) -> str:
    dialect = """header = true, delim = ',', quote = '"', escape = '"', allow_quoted_nulls = false"""
    return f"read_csv({literal(inputs.csv)}, auto_detect = false, {dialect}, columns = {inputs.data.columns})"


def _guessed(inputs: Inputs) -> str:
    return f"read_csv({literal(inputs.csv)})"


def _stream(table: str, out: Path) -> None:
    # The default buffer is so small that it stalls the parallel scan.
    db.execute("set streaming_buffer_size = '64MB'")
    reader = db.sql(f"from {table}").to_arrow_reader(BATCH_ROWS)
    write_raw(out, reader.schema, read_ahead([reader]))


def _collect(table: str, out: Path) -> None:
    rows = db.sql(f"from {table}").to_arrow_table(BATCH_ROWS)
    write_raw(out, rows.schema, rows.to_batches())


def ingest(inputs: Inputs, out: Path) -> None:
    _stream(_declared(inputs), out)


def ingest_collected(inputs: Inputs, out: Path) -> None:
    _collect(_declared(inputs), out)


def ingest_guess(inputs: Inputs, out: Path) -> None:
    _stream(_guessed(inputs), out)


def ingest_guess_collected(inputs: Inputs, out: Path) -> None:
    _collect(_guessed(inputs), out)


def _export(rows: object, out: Path) -> None:
    db.register("input", rows)
    db.execute(f"copy input to {literal(out)} (format csv, header, delimiter '|')")


def export(inputs: Inputs, out: Path) -> None:
    _export(read_raw(inputs.raw), out)


def export_dataset(inputs: Inputs, out: Path) -> None:
    _export(pyarrow.dataset.dataset(inputs.raw, format="ipc"), out)


def to_parquet(inputs: Inputs, out: Path) -> None:
    db.execute(f"copy (from {_declared(inputs)}) to {literal(out)} (format parquet, compression snappy)")


def from_parquet(inputs: Inputs, out: Path) -> None:
    db.execute(f"copy (from read_parquet({literal(inputs.parquet)})) to {literal(out)} (format csv, header)")


def query(inputs: Inputs, out: Path) -> None:
    db.execute(f"copy ({inputs.data.query(_declared(inputs))}) to {literal(out)} (format csv, header)")


FORMS = {
    "ingest": [ingest, ingest_collected],
    "export": [export, export_dataset],
    "ingest_guess": [ingest_guess, ingest_guess_collected],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
}
