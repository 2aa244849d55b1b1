"""ClickHouse, embedded as chdb."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import chdb.session

from harness.layouts import Record, layout_of
from harness.ordering import JOINS, PRESORTED_JOINS, SORTS, join_of, sort_of
from harness.partitions import PARTITIONS, partition_of, partitioned_file
from harness.peers.common import glued_then_sorted, literal
from harness.sets import INGESTS, MONEY, DataSet, Inputs

TYPES = {
    "bigint": "Int64",
    "boolean": "Bool",
    "date": "Date32",
    "double": "Float64",
    "int": "Int32",
    "text": "String",
    "timestamp": "DateTime64(6)",
    MONEY: "Decimal(15, 2)",
}

SETTINGS = (
    # Keep the values.
    "session_timezone = 'UTC'",
    "precise_float_parsing = 1",
    "input_format_csv_trim_whitespaces = 0",
    "format_csv_null_representation = ''",
    # Keep the row order.
    "parallelize_output_from_storages = 0",
    "input_format_parquet_preserve_order = 1",
    # Compress as the others do.
    "output_format_arrow_compression_method = 'none'",
    "output_format_parquet_compression_method = 'snappy'",
)

db = chdb.session.Session()
db.query(f"set {', '.join(SETTINGS)}")

VERSION = db.query("select version()", "TSV").bytes().decode().strip()


def _structure(data: DataSet) -> str:
    """Only the columns that have nulls pay for `Nullable`."""
    return ", ".join(
        f"{name} Nullable({TYPES[sql_type]})" if name in data.nullable else f"{name} {TYPES[sql_type]}"
        for name, sql_type in data.columns.items()
    )


def _declared(path: Path, file_format: str, data: DataSet) -> str:
    return f"file({literal(path)}, {file_format}, '{_structure(data)}')"


def _csv(inputs: Inputs) -> str:
    return _declared(inputs.csv, "CSVWithNames", inputs.data)


def _write(select: str, out: Path, file_format: str) -> None:
    db.query(f"{select} into outfile {literal(out)} format {file_format}")


def _insert(select: str, out: Path, file_format: str) -> None:
    db.query(f"insert into function file({literal(out)}, {file_format}) {select}")


def ingest(inputs: Inputs, out: Path) -> None:
    _write(f"select * from {_csv(inputs)}", out, "Arrow")


def ingest_insert(inputs: Inputs, out: Path) -> None:
    _insert(f"select * from {_csv(inputs)}", out, "Arrow")


def ingest_quoted(inputs: Inputs, out: Path) -> None:
    """It cannot parse a quoted boolean, so those are read as text."""
    types = inputs.data.columns
    as_text = replace(inputs.data, columns={name: "text" if it == "boolean" else it for name, it in types.items()})
    columns = ", ".join(f"{name} = 'true' as {name}" if it == "boolean" else name for name, it in types.items())
    _write(f"select {columns} from {_declared(inputs.csv, 'CSVWithNames', as_text)}", out, "Arrow")


def ingest_guess(inputs: Inputs, out: Path) -> None:
    _write(f"select * from file({literal(inputs.csv)}, CSVWithNames)", out, "Arrow")


def export(inputs: Inputs, out: Path) -> None:
    db.query("set format_csv_delimiter = '|'")
    _write(f"select * from {_declared(inputs.raw, 'Arrow', inputs.data)}", out, "CSVWithNames")


def export_insert(inputs: Inputs, out: Path) -> None:
    db.query("set format_csv_delimiter = '|'")
    _insert(f"select * from {_declared(inputs.raw, 'Arrow', inputs.data)}", out, "CSVWithNames")


def ingest_jsonl(inputs: Inputs, out: Path) -> None:
    _write(f"select * from {_declared(inputs.jsonl, 'JSONEachRow', inputs.data)}", out, "Arrow")


def export_jsonl(inputs: Inputs, out: Path) -> None:
    db.query("set output_format_json_quote_64bit_integers = 0")
    _write(f"select * from {_declared(inputs.head, 'Arrow', inputs.data)}", out, "JSONEachRow")


def to_parquet(inputs: Inputs, out: Path) -> None:
    _write(f"select * from {_csv(inputs)}", out, "Parquet")


def from_parquet(inputs: Inputs, out: Path) -> None:
    _write(f"select * from {_declared(inputs.parquet, 'Parquet', inputs.data)}", out, "CSVWithNames")


def query(inputs: Inputs, out: Path) -> None:
    db.query("set parallelize_output_from_storages = 1")
    _write(inputs.data.query(_csv(inputs)), out, "CSVWithNames")


def _sorted(inputs: Inputs) -> str:
    sort = sort_of(inputs)
    db.query("set parallelize_output_from_storages = 1")
    return sort.query(_declared(inputs.raw_named(sort.file), "Arrow", inputs.data), locale_quote="'")


def sort(inputs: Inputs, out: Path) -> None:
    _write(_sorted(inputs), out, "Arrow")


def sort_insert(inputs: Inputs, out: Path) -> None:
    _insert(_sorted(inputs), out, "Arrow")


def _joined(inputs: Inputs, algorithm: str, order_by: bool = True) -> str:
    join = join_of(inputs)
    children = _declared(inputs.raw_named(join.child_file), "Arrow", inputs.data)
    parents = _declared(inputs.raw_named(join.parent_file), "Arrow", join.parent)
    db.query(f"set join_algorithm = '{algorithm}', query_plan_join_swap_table = 'false'")
    db.query(f"set parallelize_output_from_storages = {int(order_by)}")
    return join.query(f"{children} as children join {parents} as parents", order_by)


def join(inputs: Inputs, out: Path) -> None:
    _write(_joined(inputs, "full_sorting_merge"), out, "Arrow")


def join_hashed(inputs: Inputs, out: Path) -> None:
    _write(_joined(inputs, "hash"), out, "Arrow")


def join_in_file_order(inputs: Inputs, out: Path) -> None:
    """A file takes no hint of its order, but one thread probes in file order and so needs no sort."""
    db.query("set max_threads = 1")
    _write(_joined(inputs, "hash", order_by=False), out, "Arrow")


def _partition(inputs: Inputs, out: Path, order_by: str = "") -> None:
    partition = partition_of(inputs)
    file_format = {"csv": "CSVWithNames", "arrow": "Arrow", "parquet": "Parquet"}[partition.suffix]
    files = _declared(out / f"{{_partition_id}}.{partition.suffix}", file_format, inputs.data)
    rows = _declared(partitioned_file(inputs), "Arrow", inputs.data)
    # Otherwise each file gets threads and buffers of its own.
    db.query("set output_format_parallel_formatting = 0")
    out.mkdir()
    db.query(f"insert into function {files} partition by {partition.key} select * from {rows} {order_by}")


def partition(inputs: Inputs, out: Path) -> None:
    _partition(inputs, out)


def partition_sorted(inputs: Inputs, out: Path) -> None:
    _partition(inputs, out, f"order by {partition_of(inputs).key}")


def _write_records(inputs: Inputs, line: Callable[[Record], str], out: Path) -> None:
    layout = layout_of(inputs)
    tables = ", ".join(
        f"{table} as (select * from {_declared(inputs.raw_named(record.file), 'Arrow', record.data)})"
        for table, record in {"parents": layout.parent, "children": layout.child}.items()
    )
    db.query("set parallelize_output_from_storages = 1")
    _write(f"with {tables} {glued_then_sorted(layout, line)}", out, "TSVRaw")


def multirecord(inputs: Inputs, out: Path) -> None:
    def field(record: Record, name: str) -> str:
        text = f"""concat('"', replaceAll({name}, '"', '""'), '"')""" if record.needs_quotes(name) else name
        return f"ifNull(toString({text}), '')" if name in record.data.nullable else text

    def line(record: Record) -> str:
        return f"concat('{record.tag},', " + ", ',', ".join(field(record, name) for name in record.columns) + ")"

    _write_records(inputs, line, out)


def multirecord_formatted(inputs: Inputs, out: Path) -> None:
    def line(record: Record) -> str:
        return f"concat('{record.tag},', formatRowNoNewline('CSV', {', '.join(record.columns)}))"

    _write_records(inputs, line, out)


FORMS = {
    **{name: [ingest, ingest_insert] for name in INGESTS},
    "ingest_quoted": [ingest_quoted, ingest_insert],
    "export": [export, export_insert],
    "ingest_guess": [ingest_guess],
    "ingest_jsonl": [ingest_jsonl],
    "export_jsonl": [export_jsonl],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
    "multirecord": [multirecord, multirecord_formatted],
    **{name: [sort, sort_insert] for name in SORTS},
    **{name: [join, join_hashed] + [join_in_file_order] * (name in PRESORTED_JOINS) for name in JOINS},
    # It keeps every file open, with a buffer of megabytes, and so runs out of memory with many keys.
    **{name: [partition, partition_sorted] for name in PARTITIONS if name != "partition_many"},
}
