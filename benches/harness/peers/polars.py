"""Polars. Its streaming sinks keep row order by default. It has no collations."""

from datetime import datetime
from pathlib import Path

import polars as pl

from harness.layouts import Record, layout_of
from harness.loads import as_of, second_csv
from harness.ordering import BINARY_SORTS, JOINS, join_of, sort_of
from harness.partitions import PARTITIONS, partition_of, partitioned_file
from harness.sets import INGESTS, MONEY, Inputs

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


def _schema(inputs: Inputs) -> pl.Schema:
    return pl.Schema({name: TYPES[sql_type] for name, sql_type in inputs.data.columns.items()})


def _declared(inputs: Inputs, path: Path | None = None) -> pl.LazyFrame:
    return pl.scan_csv(path or inputs.csv, schema=_schema(inputs))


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


def ingest_jsonl(inputs: Inputs, out: Path) -> None:
    """It cannot read a number as a decimal, but a double holds all 15 digits."""
    schema = _schema(inputs)
    doubles = {name: pl.Float64() if dtype.is_decimal() else dtype for name, dtype in schema.items()}
    pl.scan_ndjson(inputs.jsonl, schema=doubles).cast(schema).sink_ipc(out, compression="uncompressed")


def export_jsonl(inputs: Inputs, out: Path) -> None:
    pl.scan_ipc(inputs.head).sink_ndjson(out)


def to_parquet(inputs: Inputs, out: Path) -> None:
    _declared(inputs).sink_parquet(out, compression="snappy")


def from_parquet(inputs: Inputs, out: Path) -> None:
    pl.scan_parquet(inputs.parquet).sink_csv(out)


def query(inputs: Inputs, out: Path) -> None:
    keys = inputs.data.group_by
    sums = [pl.col(column).sum().alias(f"{column}_sum") for column in inputs.data.sums]
    _declared(inputs).group_by(keys).agg(*sums, row_count=pl.len()).sort(keys).sink_csv(out)


def _sorted(inputs: Inputs) -> pl.LazyFrame:
    sort = sort_of(inputs)
    descending = [sort.descending and key == sort.keys[0] for key in sort.keys]
    return pl.scan_ipc(inputs.raw_named(sort.file)).sort(sort.keys, descending=descending, nulls_last=True)


def sort(inputs: Inputs, out: Path) -> None:
    _sorted(inputs).sink_ipc(out, compression="uncompressed")


def sort_plain_strings(inputs: Inputs, out: Path) -> None:
    _sorted(inputs).sink_ipc(out, compression="uncompressed", compat_level=pl.CompatLevel.oldest())


def sort_collected(inputs: Inputs, out: Path) -> None:
    _sorted(inputs).collect(engine="in-memory").write_ipc(out, compression="uncompressed")


def _joined(inputs: Inputs, merge: bool) -> pl.LazyFrame:
    """With `merge`, both sides are declared sorted or are sorted first, which lets Polars merge them."""
    join = join_of(inputs)

    def side(file: str, key: str) -> pl.LazyFrame:
        rows = pl.scan_ipc(inputs.raw_named(file))
        if not merge:
            return rows
        return rows.set_sorted(key, nulls_last=True) if join.presorted else rows.sort(key, nulls_last=True)

    in_order = merge or join.presorted
    rows = side(join.child_file, join.child_key).join(
        side(join.parent_file, join.parent_key).select(join.parent_columns),
        left_on=join.child_key,
        right_on=join.parent_key,
        coalesce=False,
        maintain_order="left" if in_order else "none",
    )
    return rows if in_order else rows.sort(join.child_key)


def join(inputs: Inputs, out: Path) -> None:
    _joined(inputs, merge=True).sink_ipc(out, compression="uncompressed")


def join_plain_strings(inputs: Inputs, out: Path) -> None:
    _joined(inputs, merge=True).sink_ipc(out, compression="uncompressed", compat_level=pl.CompatLevel.oldest())


def join_collected(inputs: Inputs, out: Path) -> None:
    _joined(inputs, merge=True).collect(engine="in-memory").write_ipc(out, compression="uncompressed")


def join_hashed(inputs: Inputs, out: Path) -> None:
    _joined(inputs, merge=False).sink_ipc(out, compression="uncompressed")


def _sink(rows: pl.LazyFrame, inputs: Inputs, out: Path) -> None:
    partition = partition_of(inputs)
    files = pl.PartitionBy(out, key=partition.key, include_key=True, approximate_bytes_per_file=None)
    match partition.suffix:
        case "csv":
            rows.sink_csv(files, mkdir=True)
        case "arrow":
            rows.sink_ipc(files, compression="uncompressed", mkdir=True)
        case _:
            rows.sink_parquet(files, compression="snappy", mkdir=True)


def partition(inputs: Inputs, out: Path) -> None:
    _sink(pl.scan_ipc(partitioned_file(inputs)), inputs, out)


def partition_sorted(inputs: Inputs, out: Path) -> None:
    _sink(pl.scan_ipc(partitioned_file(inputs)).sort(partition_of(inputs).key), inputs, out)


def _lines(inputs: Inputs, record: Record) -> pl.LazyFrame:
    def field(name: str) -> pl.Expr:
        text = pl.col(name).cast(pl.String)
        if record.needs_quotes(name):
            text = pl.concat_str(pl.lit('"'), text.str.replace_all('"', '""', literal=True), pl.lit('"'))
        return text.fill_null("") if name in record.data.nullable else text

    rows = pl.scan_ipc(inputs.raw_named(record.file))
    if record.has_orphans:
        rows = rows.drop_nulls(record.key)
    line = pl.concat_str(pl.lit(record.tag), *map(field, record.columns), separator=",")
    return rows.select(key=record.key, line=line).set_sorted("key")


def _merged(inputs: Inputs) -> pl.LazyFrame:
    layout = layout_of(inputs)
    parents, children = _lines(inputs, layout.parent), _lines(inputs, layout.child)
    return parents.merge_sorted(children, "key", maintain_order=True).select("line")


def multirecord(inputs: Inputs, out: Path) -> None:
    _merged(inputs).sink_csv(out, include_header=False, quote_style="never")


def multirecord_collected(inputs: Inputs, out: Path) -> None:
    _merged(inputs).collect(engine="in-memory").write_csv(out, include_header=False, quote_style="never")


def _snapshot(inputs: Inputs, path: Path, digest: bool) -> pl.LazyFrame:
    rows = _declared(inputs, path)
    return rows.with_columns(digest=pl.struct(pl.all()).hash()) if digest else rows


def _add_load(rows: pl.LazyFrame, stage: Path, day: int) -> None:
    """History is a bare Parquet file for each load, with its new versions and the keys that it deletes."""
    dated = rows.with_columns(startdate=pl.lit(datetime.fromisoformat(as_of(day))))
    dated.sink_parquet(stage / f"{day}.parquet", compression="snappy", maintain_order=False, mkdir=True)


def persist_first(inputs: Inputs, out: Path) -> None:
    _add_load(_snapshot(inputs, inputs.csv, digest=False).with_columns(deleted=False), out, 0)


def _first_with_digests(inputs: Inputs, out: Path) -> None:
    _add_load(_snapshot(inputs, inputs.csv, digest=True).with_columns(deleted=False), out, 0)


def _changes(inputs: Inputs, stage: Path, digest: bool) -> pl.LazyFrame:
    """After one load every stored row is current, so there is no latest version to look for."""
    key = inputs.data.key
    compared = ["digest"] if digest else [name for name in inputs.data.columns if name not in key]
    new, old = _snapshot(inputs, second_csv(inputs), digest), pl.scan_parquet(stage / "0.parquet")
    joined = new.join(old.select(*key, *compared), on=key, how="full", suffix="_old")
    differs = pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_old")) for name in (key[0], *compared))
    columns = [pl.coalesce(name, f"{name}_old") if name in key else name for name in new.collect_schema()]
    return joined.filter(differs).select(*columns, deleted=pl.col(key[0]).is_null())


def persist(inputs: Inputs, out: Path) -> None:
    _add_load(_changes(inputs, out, digest=False), out, 1)


def persist_digests(inputs: Inputs, out: Path) -> None:
    """Compares 64-bit hashes, which the first load has stored."""
    _add_load(_changes(inputs, out, digest=True), out, 1)


def persist_digests_collected(inputs: Inputs, out: Path) -> None:
    _add_load(_changes(inputs, out, digest=True).collect(engine="in-memory").lazy(), out, 1)


def read_history(inputs: Inputs, stage: Path, current: Path, closed: Path) -> None:
    latest = pl.col("startdate") == pl.col("startdate").max().over(inputs.data.key)
    versions = pl.read_parquet(stage / "*.parquet").with_columns(latest=latest).filter(deleted=False)
    for out, is_latest in {current: True, closed: False}.items():
        versions.filter(latest=is_latest).select(list(inputs.data.columns)).write_ipc(out, compression="uncompressed")


SETUPS = {persist: persist_first, persist_digests: _first_with_digests, persist_digests_collected: _first_with_digests}

FORMS = {
    **{name: [ingest, ingest_plain_strings, ingest_small_batches, ingest_collected] for name in INGESTS},
    "export": [export, export_collected],
    "ingest_guess": [ingest_guess],
    "ingest_jsonl": [ingest_jsonl],
    "export_jsonl": [export_jsonl],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
    "multirecord": [multirecord, multirecord_collected],
    "persist_first": [persist_first],
    "persist": [persist, persist_digests, persist_digests_collected],
    **{name: [sort, sort_plain_strings, sort_collected] for name in BINARY_SORTS},
    **{name: [join, join_plain_strings, join_collected, join_hashed] for name in JOINS},
    **{name: [partition, partition_sorted] for name in PARTITIONS},
}
