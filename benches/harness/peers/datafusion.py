"""DataFusion. Its own Arrow sink compresses, so pyarrow writes those files.

Its sinks mix partitions in any order. To keep the row order, a scan is either split into ranges that are written one
after the other, or left whole, in which case the sink still encodes in parallel.
"""

from pathlib import Path

import datafusion
from datafusion import CsvReadOptions, DataFrame, SessionConfig, SessionContext

from harness.arrow import schema_of
from harness.peers.common import literal, read_ahead, write_raw
from harness.sets import Inputs

VERSION = datafusion.__version__

RANGES = {
    "datafusion.optimizer.enable_round_robin_repartition": "false",
    "datafusion.execution.enable_file_stream_work_stealing": "false",
}

unordered = SessionContext()
in_ranges = SessionContext(SessionConfig(RANGES))
whole = SessionContext(SessionConfig({**RANGES, "datafusion.optimizer.repartition_file_scans": "false"}))


def _guessed(db: SessionContext, inputs: Inputs) -> DataFrame:
    return db.read_csv(str(inputs.csv), options=CsvReadOptions(newlines_in_values=inputs.data.multiline))


def _declared(db: SessionContext, inputs: Inputs) -> DataFrame:
    options = CsvReadOptions(schema=schema_of(inputs.data), newlines_in_values=inputs.data.multiline)
    return db.read_csv(str(inputs.csv), options=options)


def _stream(rows: DataFrame, out: Path) -> None:
    streams = [(batch.to_pyarrow() for batch in stream) for stream in rows.execute_stream_partitioned()]
    write_raw(out, rows.schema(), read_ahead(streams))


def _copy(db: SessionContext, rows: DataFrame, out: Path, stored_as: str) -> None:
    db.register_view("input", rows)
    db.sql(f"copy input to {literal(out)} stored as {stored_as}").collect()


def ingest(inputs: Inputs, out: Path) -> None:
    _stream(_declared(in_ranges, inputs), out)


def ingest_collected(inputs: Inputs, out: Path) -> None:
    rows = _declared(in_ranges, inputs)
    write_raw(out, rows.schema(), (batch for partition in rows.collect_partitioned() for batch in partition))


def ingest_guess(inputs: Inputs, out: Path) -> None:
    _stream(_guessed(in_ranges, inputs), out)


def export(inputs: Inputs, out: Path) -> None:
    _copy(whole, whole.read_arrow(str(inputs.raw)), out, "csv options (has_header true, delimiter '|')")


def to_parquet(inputs: Inputs, out: Path) -> None:
    _copy(whole, _declared(whole, inputs), out, "parquet options (compression snappy)")


def from_parquet(inputs: Inputs, out: Path) -> None:
    _copy(whole, whole.read_parquet(str(inputs.parquet)), out, "csv options (has_header true)")


def query(inputs: Inputs, out: Path) -> None:
    unordered.register_view("input", _declared(unordered, inputs))
    unordered.sql(f"copy ({inputs.data.query('input')}) to {literal(out)} stored as csv").collect()


FORMS = {
    "ingest": [ingest, ingest_collected],
    "export": [export],
    "ingest_guess": [ingest_guess],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
}
