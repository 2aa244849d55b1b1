"""DuckDB. It reads and writes Arrow files through pyarrow, and keeps row order by default."""

from pathlib import Path

import duckdb
import pyarrow.dataset

from harness.arrow import read_raw
from harness.layouts import layout_of
from harness.loads import as_of, second_csv
from harness.ordering import JOINS, PRESORTED_JOINS, SORTS, join_of, sort_of
from harness.partitions import PARTITIONS, partition_of, partitioned_file
from harness.peers.common import concatenated, glued_then_sorted, literal, read_ahead, sorted_then_glued, write_raw
from harness.sets import INGESTS, Inputs

VERSION = duckdb.__version__
BATCH_ROWS = 65_536

db = duckdb.connect()
db.execute("set enable_progress_bar = false")


def _declared(inputs: Inputs, path: Path | None = None) -> str:
    dialect = """header = true, delim = ',', quote = '"', escape = '"', allow_quoted_nulls = false"""
    return f"read_csv({literal(path or inputs.csv)}, auto_detect = false, {dialect}, columns = {inputs.data.columns})"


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


def _jsonl(inputs: Inputs) -> str:
    return f"read_ndjson({literal(inputs.jsonl)}, columns = {inputs.data.columns})"


def ingest_jsonl(inputs: Inputs, out: Path) -> None:
    _stream(_jsonl(inputs), out)


def ingest_jsonl_collected(inputs: Inputs, out: Path) -> None:
    _collect(_jsonl(inputs), out)


def export_jsonl(inputs: Inputs, out: Path) -> None:
    db.register("input", read_raw(inputs.head))
    db.execute(f"copy input to {literal(out)} (format json)")


def to_parquet(inputs: Inputs, out: Path) -> None:
    db.execute(f"copy (from {_declared(inputs)}) to {literal(out)} (format parquet, compression snappy)")


def from_parquet(inputs: Inputs, out: Path) -> None:
    db.execute(f"copy (from read_parquet({literal(inputs.parquet)})) to {literal(out)} (format csv, header)")


def query(inputs: Inputs, out: Path) -> None:
    db.execute(f"copy ({inputs.data.query(_declared(inputs))}) to {literal(out)} (format csv, header)")


def _sorted(inputs: Inputs) -> str:
    sort = sort_of(inputs)
    db.register("input", read_raw(inputs.raw_named(sort.file)))
    return f"({sort.query('input')})"


def sort(inputs: Inputs, out: Path) -> None:
    _stream(_sorted(inputs), out)


def sort_collected(inputs: Inputs, out: Path) -> None:
    _collect(_sorted(inputs), out)


def _joined(inputs: Inputs, order_by: bool = True) -> str:
    join = join_of(inputs)
    db.register("children", read_raw(inputs.raw_named(join.child_file)))
    db.register("parents", read_raw(inputs.raw_named(join.parent_file)))
    # Build the hash table from the parents, whatever the estimates for Arrow tables say.
    db.execute("set disabled_optimizers = 'join_order,build_side_probe_side'")
    return f"({join.query('children join parents', order_by)})"


def join(inputs: Inputs, out: Path) -> None:
    _stream(_joined(inputs), out)


def join_collected(inputs: Inputs, out: Path) -> None:
    _collect(_joined(inputs), out)


def join_in_file_order(inputs: Inputs, out: Path) -> None:
    """DuckDB takes no hint of an order, but one thread probes in file order and so needs no sort."""
    db.execute("set threads = 1")
    _stream(_joined(inputs, order_by=False), out)


def _partition(inputs: Inputs, out: Path, order_by: str = "") -> None:
    partition = partition_of(inputs)
    db.register("input", read_raw(partitioned_file(inputs)))
    options = {"csv": "format csv, header", "parquet": "format parquet, compression snappy"}[partition.suffix]
    by_key = f"partition_by ({partition.key}), write_partition_columns"
    db.execute(f"copy (from input {order_by}) to {literal(out)} ({options}, {by_key})")


def partition(inputs: Inputs, out: Path) -> None:
    # By default it closes files beyond the hundredth, and starts others for their keys.
    db.execute("set partitioned_write_max_open_files = 4096")
    _partition(inputs, out)


def partition_sorted(inputs: Inputs, out: Path) -> None:
    _partition(inputs, out, f"order by {partition_of(inputs).key}")


def _write_records(inputs: Inputs, lines: str, out: Path) -> None:
    layout = layout_of(inputs)
    db.register("parents", read_raw(inputs.raw_named(layout.parent.file)))
    db.register("children", read_raw(inputs.raw_named(layout.child.file)))
    db.execute(f"copy ({lines}) to {literal(out)} (format csv, header false, quote '', escape '')")


def multirecord(inputs: Inputs, out: Path) -> None:
    _write_records(inputs, glued_then_sorted(layout_of(inputs), concatenated), out)


def multirecord_sorted_first(inputs: Inputs, out: Path) -> None:
    _write_records(inputs, sorted_then_glued(layout_of(inputs), concatenated), out)


def _attach(stage: Path) -> None:
    stage.mkdir(exist_ok=True)
    db.execute(f"attach {literal(stage / 'history.duckdb')} as stage")
    db.execute("set preserve_insertion_order = false")


def _snapshot(inputs: Inputs, path: Path, digest: bool) -> str:
    rows = _declared(inputs, path)
    return f"(select *, hash({', '.join(inputs.data.columns)}) as digest from {rows})" if digest else rows


def _first_load(inputs: Inputs, stage: Path, digest: bool) -> None:
    _attach(stage)
    dates = f"timestamp '{as_of(0)}' as startdate, null::timestamp as enddate"
    db.execute(f"create table stage.history as select *, {dates} from {_snapshot(inputs, inputs.csv, digest)}")


def persist_first(inputs: Inputs, out: Path) -> None:
    _first_load(inputs, out, digest=False)


def _first_with_digests(inputs: Inputs, out: Path) -> None:
    _first_load(inputs, out, digest=True)


def _second_load(inputs: Inputs, stage: Path, digest: bool) -> None:
    """One pass over the file finds the changes. The same transaction closes the old versions and adds the new."""
    key, now = inputs.data.key, f"timestamp '{as_of(1)}'"
    compared = ["digest"] if digest else [name for name in inputs.data.columns if name not in key]
    current = f"select rowid as old_row, {', '.join([*key, *compared])} from stage.history where enddate is null"
    same_key = " and ".join(f"new.{name} = old.{name}" for name in key)
    differs = " or ".join(f"new.{name} is distinct from old.{name}" for name in (key[0], *compared))
    joined = f"{_snapshot(inputs, second_csv(inputs), digest)} new full join ({current}) old on {same_key}"
    _attach(stage)
    db.execute("begin")
    # Build the hash table from the stored side, so that the file streams.
    db.execute("set disabled_optimizers = 'join_order,build_side_probe_side'")
    db.execute(f"create temp table changes as select new.*, old_row from {joined} where {differs}")
    db.execute("reset disabled_optimizers")
    db.execute(f"update stage.history set enddate = {now} where rowid in (select old_row from changes)")
    added = f"select * exclude (old_row), {now}, null from changes where {key[0]} is not null"
    db.execute(f"insert into stage.history {added}")
    db.execute("commit")


def persist(inputs: Inputs, out: Path) -> None:
    _second_load(inputs, out, digest=False)


def persist_digests(inputs: Inputs, out: Path) -> None:
    """Compares 64-bit hashes, which the first load has stored."""
    _second_load(inputs, out, digest=True)


def read_history(inputs: Inputs, stage: Path, current: Path, closed: Path) -> None:
    _attach(stage)
    for out, condition in {current: "is null", closed: "is not null"}.items():
        _collect(f"(select {', '.join(inputs.data.columns)} from stage.history where enddate {condition})", out)


def stage_query(inputs: Inputs, out: Path) -> None:
    totals = inputs.data.query(f"read_parquet({literal(inputs.parquet)})")
    db.execute(f"copy ({totals}) to {literal(out)} (format csv, header)")


SETUPS = {persist: persist_first, persist_digests: _first_with_digests}

FORMS = {
    **{name: [ingest, ingest_collected] for name in INGESTS},
    "export": [export, export_dataset],
    "ingest_guess": [ingest_guess, ingest_guess_collected],
    "ingest_jsonl": [ingest_jsonl, ingest_jsonl_collected],
    "export_jsonl": [export_jsonl],
    "to_parquet": [to_parquet],
    "from_parquet": [from_parquet],
    "query": [query],
    "multirecord": [multirecord, multirecord_sorted_first],
    "persist_first": [persist_first],
    "persist": [persist, persist_digests],
    "stage_query": [stage_query],
    **{name: [sort, sort_collected] for name in SORTS},
    **{name: [join, join_collected] + [join_in_file_order] * (name in PRESORTED_JOINS) for name in JOINS},
    **{name: [partition, partition_sorted] for name, it in PARTITIONS.items() if it.suffix != "arrow"},
}
