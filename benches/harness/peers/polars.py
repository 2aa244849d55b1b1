"""Polars. Its streaming sinks keep row order by default."""

from pathlib import Path

import polars as pl

from harness.sets import MONEY, Inputs

VERSION = pl.__version__

TYPES: dict[str, pl.DataType] = {
    "bigint": pl.Int64(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "double": pl.Float64(),
    "int": pl.Int32(),
    "text": pl.String(),
    "timestamp": pl.Datetime("us"),
    MONEY: pl.Decimal(15, 2),
}


def _declared(inputs: Inputs) -> pl.LazyFrame:
    return pl.scan_csv(inputs.csv, schema={name: TYPES[sql_type] for name, sql_type in inputs.data.columns.items()})


def ingest(inputs: Inputs, out: Path) -> None:
    _declared(inputs).sink_ipc(out, compression="uncompressed")


def ingest_plain_strings(inputs: Inputs, out: Path) -> None:
    _declared(inputs).sink_ipc(out, compression="uncompressed", compat_level=pl.CompatLevel.oldest())


def ingest_small_batches(inputs: Inputs, out: Path) -> None:
    _declared(inputs).sink_ipc(out, compression="uncompressed", record_batch_size=8192)


def ingest_collected(inputs: Inputs, out: Path) -> None:
    _declared(inputs).collect().write_ipc(out, compression="uncompressed")


def ingest_guess(inputs: Inputs, out: Path) -> None:
    pl.scan_csv(inputs.csv, try_parse_dates=True).sink_ipc(out, compression="uncompressed")


def export(inputs: Inputs, out: Path) -> None:
    pl.scan_ipc(inputs.raw).sink_csv(out, separator="|")


def export_collected(inputs: Inputs, out: Path) -> None:
    pl.read_ipc(inputs.raw).write_csv(out, separator="|")


def to_parquet(inputs: Inputs, out: Path) -> None:
    _declared(inputs).sink_parquet(out, compression="snappy")


def from_parquet(inputs: Inputs, out: Path) -> None:
    pl.scan_parquet(inputs.parquet).sink_csv(out)


def query(inputs: Inputs, out: Path) -> None:
    keys = inputs.data.group_by
    sums = [pl.col(column).sum().alias(f"{column}_sum") for column in inputs.data.sums]
    _declared(inputs).group_by(keys).agg(*sums, row_count=pl.len()).sort(keys).sink_csv(out)


FORMS = {
    "ingest": [ingest, ingest_plain_strings, ingest_small_batches, ingest_collected],
    "export": [export, export_collected],
    "ingest_guess": [ingest_guess],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
}
