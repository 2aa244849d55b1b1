"""DataFusion. Its own Arrow sink compresses, so pyarrow writes those files. It has no collations.

Its sinks mix partitions in any order. To keep the row order, a scan is either split into ranges that are written one
after the other, or left whole, in which case the sink still encodes in parallel.
"""

from pathlib import Path

import datafusion
import pyarrow as pa
from datafusion import CsvReadOptions, DataFrame, SessionConfig, SessionContext

from harness.arrow import schema_of
from harness.layouts import layout_of
from harness.ordering import BINARY_SORTS, JOINS, PRESORTED_JOINS, join_of, sort_of
from harness.partitions import PARTITIONS, partition_of, partitioned_file
from harness.peers.common import concatenated, glued_then_sorted, literal, read_ahead, write_raw
from harness.sets import INGESTS, Inputs

VERSION = datafusion.__version__

RANGES = {
    "datafusion.optimizer.enable_round_robin_repartition": "false",
    "datafusion.execution.enable_file_stream_work_stealing": "false",
}
LARGE_BATCHES = {"datafusion.execution.batch_size": "65536"}
SHARED_TABLE = {"datafusion.optimizer.repartition_joins": "false", "datafusion.optimizer.join_reordering": "false"}

unordered = SessionContext()
in_ranges = SessionContext(SessionConfig(RANGES))
whole = SessionContext(SessionConfig({**RANGES, "datafusion.optimizer.repartition_file_scans": "false"}))
large_batches = SessionContext(SessionConfig(LARGE_BATCHES))
shared_table = SessionContext(SessionConfig({**RANGES, **LARGE_BATCHES, **SHARED_TABLE}))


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


def ingest_jsonl(inputs: Inputs, out: Path) -> None:
    _stream(in_ranges.read_json(str(inputs.jsonl), schema=schema_of(inputs.data), file_extension=".jsonl"), out)


def export_jsonl(inputs: Inputs, out: Path) -> None:
    _copy(whole, whole.read_arrow(str(inputs.head)), out, "json")


def to_parquet(inputs: Inputs, out: Path) -> None:
    _copy(whole, _declared(whole, inputs), out, "parquet options (compression snappy)")


def from_parquet(inputs: Inputs, out: Path) -> None:
    _copy(whole, whole.read_parquet(str(inputs.parquet)), out, "csv options (has_header true)")


def query(inputs: Inputs, out: Path) -> None:
    unordered.register_view("input", _declared(unordered, inputs))
    unordered.sql(f"copy ({inputs.data.query('input')}) to {literal(out)} stored as csv").collect()


def _register(db: SessionContext, table: str, path: Path, sorted_by: str | None = None) -> None:
    order = f"with order ({sorted_by})" if sorted_by else ""
    db.sql(f"create external table {table} stored as arrow {order} location {literal(path)}")


def _sorted(db: SessionContext, inputs: Inputs) -> DataFrame:
    sort = sort_of(inputs)
    _register(db, "input", inputs.raw_named(sort.file))
    return db.sql(sort.query("input"))


def sort(inputs: Inputs, out: Path) -> None:
    _stream(_sorted(unordered, inputs), out)


def sort_large_batches(inputs: Inputs, out: Path) -> None:
    _stream(_sorted(large_batches, inputs), out)


def _joined(db: SessionContext, inputs: Inputs, order_by: bool = True) -> DataFrame:
    """A hash join builds its table from the left side, and keeps the order of the right.

    The merge join is not tried: its plan repartitions both sides by hash, and sorts them despite the declared order.
    """
    join = join_of(inputs)
    _register(db, "children", inputs.raw_named(join.child_file), join.child_key if join.presorted else None)
    _register(db, "parents", inputs.raw_named(join.parent_file), join.parent_key if join.presorted else None)
    return db.sql(join.query("parents join children", order_by))


def join(inputs: Inputs, out: Path) -> None:
    _stream(_joined(large_batches, inputs), out)


def join_shared_table(inputs: Inputs, out: Path) -> None:
    _stream(_joined(shared_table, inputs), out)


def join_in_file_order(inputs: Inputs, out: Path) -> None:
    _stream(_joined(shared_table, inputs, order_by=False), out)


def _partition(inputs: Inputs, out: Path, order_by: str = "") -> None:
    partition, db = partition_of(inputs), large_batches
    _register(db, "input", partitioned_file(inputs))
    options = {"csv": "has_header true", "parquet": "compression snappy"}[partition.suffix]
    db.sql("set datafusion.execution.keep_partition_by_columns = true")
    stored_as = f"stored as {partition.suffix} partitioned by ({partition.key}) options ({options})"
    db.sql(f"copy (select * from input {order_by}) to {literal(out)} {stored_as}").collect()


def partition(inputs: Inputs, out: Path) -> None:
    _partition(inputs, out)


def partition_sorted(inputs: Inputs, out: Path) -> None:
    _partition(inputs, out, f"order by {partition_of(inputs).key}")


def _write_records(db: SessionContext, inputs: Inputs, out: Path) -> None:
    """With the files' order declared, the plan merges them. The CSV sink would quote each line."""
    layout = layout_of(inputs)
    for table, record in {"parents": layout.parent, "children": layout.child}.items():
        _register(db, table, inputs.raw_named(record.file), ", ".join(record.order))
    lines = db.sql(glued_then_sorted(layout, lambda record: f"concat({concatenated(record)}, chr(10))"))
    with out.open("wb") as file:
        for batch in read_ahead([(batch.to_pyarrow() for batch in lines.execute_stream())]):
            file.write(_text_of(batch["line"]))


def _text_of(lines: pa.Array) -> pa.Buffer:
    """All the values, which lie end to end."""
    _, offsets, data = lines.cast(pa.string()).buffers()
    bounds = memoryview(offsets).cast("i")
    return data[bounds[lines.offset] : bounds[lines.offset + len(lines)]]


def multirecord(inputs: Inputs, out: Path) -> None:
    _write_records(large_batches, inputs, out)


def multirecord_in_ranges(inputs: Inputs, out: Path) -> None:
    _write_records(in_ranges, inputs, out)


FORMS = {
    **{name: [ingest, ingest_collected] for name in INGESTS},
    "export": [export],
    "ingest_guess": [ingest_guess],
    "ingest_jsonl": [ingest_jsonl],
    "export_jsonl": [export_jsonl],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
    "multirecord": [multirecord, multirecord_in_ranges],
    **{name: [sort, sort_large_batches] for name in BINARY_SORTS},
    **{name: [join, join_shared_table] + [join_in_file_order] * (name in PRESORTED_JOINS) for name in JOINS},
    **{name: [partition, partition_sorted] for name, it in PARTITIONS.items() if it.suffix != "arrow"},
}
