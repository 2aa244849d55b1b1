"""What is timed: for each workload, rawflow's job and the table that every contender must produce."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from harness import record_files, record_jobs, snapshots, staging
from harness.arrow import read_raw
from harness.check import Check, Leeway
from harness.jobs import Job, declared_csv
from harness.layouts import TEXT_FILE
from harness.ordering import JOINS, SORTS, join_of, sort_of
from harness.partitions import PARTITIONS, partition_of, partitioned_file
from harness.sets import DataSet, Inputs


def _all_rows(inputs: Inputs) -> pa.Table:
    return read_raw(inputs.raw)


@dataclass(frozen=True)
class Baseline:
    """Another workload, which rawflow runs in turn with a variant, so that the machine's drift affects both alike."""

    workload: str
    most: float | None = None
    """The target: how many times as long the variant may take. Per byte of input, if both name the file they read."""


@dataclass(frozen=True)
class Workload:
    name: str
    job: Callable[..., Job]
    """Makes rawflow's job from the inputs and the path of each output."""
    outputs: tuple[str, ...]
    """File names, whose extensions tell `check.READERS` the format; or a folder's."""
    expected: Callable[[Inputs], pa.Table] = _all_rows
    leeway: Callable[[Inputs], Leeway | None] = lambda _inputs: None
    sets: tuple[str, ...] = ("tpch", "mixed")
    target: float | None = None
    """The ratio to reach: the best peer's time over rawflow's."""
    floor: bool = False
    """Whether to also time writing as many bytes as rawflow does."""
    runs: int | None = None
    """Overrides `--runs`."""
    milliseconds: bool = False
    check: Callable[[Inputs], Check] | None = None
    """For an output that is not one table, in place of `expected` and `leeway`."""
    baseline: Baseline | None = None
    reads: Callable[[Inputs], Path] | None = None
    """The file whose bytes per second are compared with a baseline's."""
    peer_targets: dict[str, float] = field(default_factory=dict)
    """In place of `target`, the ratio to reach against each of some peers."""
    setup: Callable[[Inputs, Path], None] | None = None
    """What rawflow does first, given the folder of the outputs; see `Form.setup`."""


def _declared_csv(inputs: Inputs) -> Job:
    return declared_csv(inputs.csv, inputs.data)


def _copy(source: Job, sink: str, path: Path, **options: object) -> Job:
    return {"sources": {"input": source}, "sinks": {"output": {sink: {"from": "input", "path": path, **options}}}}


def _ingest(inputs: Inputs, out: Path) -> Job:
    return _copy(_declared_csv(inputs), "raw", out)


def _export(inputs: Inputs, out: Path) -> Job:
    return _copy({"raw": {"path": inputs.raw}}, "dsv", out, delimiter="|")


def _ingest_guess(inputs: Inputs, out: Path) -> Job:
    return _copy({"dsv": {"path": inputs.csv}}, "raw", out)


def _ingest_rejects(inputs: Inputs, out: Path) -> Job:
    return _copy(declared_csv(inputs.csv, inputs.data, rejects=out.with_name("rejects.csv")), "raw", out)


def _ingest_jsonl(inputs: Inputs, out: Path) -> Job:
    return _copy({"jsonl": {"path": inputs.jsonl, "columns": inputs.data.columns}}, "raw", out)


def _export_jsonl(inputs: Inputs, out: Path) -> Job:
    return _copy({"raw": {"path": inputs.head}}, "jsonl", out)


def _head_rows(inputs: Inputs) -> pa.Table:
    return read_raw(inputs.head)


def _to_parquet(inputs: Inputs, out: Path) -> Job:
    return _copy(_declared_csv(inputs), "parquet", out)


def _from_parquet(inputs: Inputs, out: Path) -> Job:
    return _copy({"parquet": {"path": inputs.parquet}}, "dsv", out)


def _query(inputs: Inputs, out: Path) -> Job:
    return {
        "sources": {"input": _declared_csv(inputs)},
        "steps": {"totals": {"sql": inputs.data.query("input")}},
        "sinks": {"output": {"dsv": {"from": "totals", "path": out}}},
    }


def _query_rows(inputs: Inputs) -> pa.Table:
    return _totals(inputs.data, _all_rows(inputs))


def _aged_query_rows(inputs: Inputs) -> pa.Table:
    return _totals(inputs.data, snapshots.after_daily(inputs.data, _all_rows(inputs)))


def _totals(data: DataSet, rows: pa.Table) -> pa.Table:
    keys, sums = data.group_by, data.sums
    totals = rows.group_by(keys).aggregate([*((column, "sum") for column in sums), ([], "count_all")])
    return totals.rename_columns({"count_all": "row_count"}).sort_by([(key, "ascending") for key in keys])


def _small(inputs: Inputs, raw: Path, csv: Path) -> Job:
    return {
        "sources": {"input": _declared_csv(inputs)},
        "steps": {"large": {"sql": "select * from input where quantity >= 500"}},
        "sinks": {"kept": {"raw": {"from": "large", "path": raw}}, "sent": {"dsv": {"from": "large", "path": csv}}},
    }


def _small_rows(inputs: Inputs) -> pa.Table:
    return _all_rows(inputs).filter(pc.field("quantity") >= 500)


def _sort(inputs: Inputs, out: Path) -> Job:
    sort = sort_of(inputs)
    first, *others = sort.terms()
    keys = [{"column": first, "locale": sort.locale} if sort.locale else first, *others]
    return _copy({"raw": {"path": inputs.raw_named(sort.file)}}, "raw", out, sort_by=keys)


def _sorted_rows(inputs: Inputs) -> pa.Table:
    sort = sort_of(inputs)
    rows = read_raw(inputs.raw_named(sort.file))
    if sort.locale:
        return rows
    first, *others = sort.keys
    direction = "descending" if sort.descending else "ascending"
    return rows.sort_by([(first, direction), *((key, "ascending") for key in others)])


def _sort_leeway(inputs: Inputs) -> Leeway | None:
    """Collations differ in detail, so any order passes for a collated sort."""
    return Leeway(inputs.data.key) if sort_of(inputs).locale else None


def _join(inputs: Inputs, out: Path) -> Job:
    join = join_of(inputs)

    def source(file: str, key: str) -> Job:
        return {"raw": {"path": inputs.raw_named(file), **({"sorted_by": [key]} if join.presorted else {})}}

    keys = {join.child_key: join.parent_key}
    return {
        "sources": {
            "children": source(join.child_file, join.child_key),
            "parents": source(join.parent_file, join.parent_key),
        },
        "steps": {
            "wanted": {"sql": f"select {', '.join(join.parent_columns)} from parents"},
            "joined": {"merge_join": {"left": "children", "right": "wanted", "keys": keys}},
        },
        "sinks": {"output": {"raw": {"from": "joined", "path": out}}},
    }


def _joined_rows(inputs: Inputs) -> pa.Table:
    join = join_of(inputs)
    rows, parents = (read_raw(inputs.raw_named(file)) for file in (join.child_file, join.parent_file))
    if not join.presorted:
        rows = rows.sort_by([(key, "ascending") for key in inputs.data.key])
    matches = pc.index_in(rows[join.child_key], parents[join.parent_key])
    for name in join.parent_columns:
        rows = rows.append_column(name, parents[name].take(matches))
    return rows.filter(matches.is_valid()) if matches.null_count else rows


def _join_leeway(inputs: Inputs) -> Leeway:
    return Leeway(inputs.data.key, in_order=(join_of(inputs).child_key,))


def _partition(inputs: Inputs, out: Path) -> Job:
    partition = partition_of(inputs)
    sink = {"csv": "dsv", "arrow": "raw", "parquet": "parquet"}[partition.suffix]
    return _copy({"raw": {"path": partitioned_file(inputs)}}, sink, out / f"{{{partition.key}}}.{partition.suffix}")


def _partitioned_rows(inputs: Inputs) -> pa.Table:
    return read_raw(partitioned_file(inputs)).sort_by(partition_of(inputs).key)


def _partition_leeway(inputs: Inputs) -> Leeway:
    key = partition_of(inputs).key
    return Leeway((key, *inputs.data.key), in_order=(key,))


def _ingest_variant(name: str, job: Callable[..., Job]) -> Workload:
    return Workload(name, job, ("out.arrow",), target=2, baseline=Baseline("ingest", 1.3))


def _multirecord(name: str, target: float | None = None, baseline: Baseline | None = None) -> Workload:
    check = record_files.check_written
    return Workload(name, record_jobs.write, ("out.txt",), target=target, floor=True, check=check, baseline=baseline)


TARGETS = {"sort": 2, "join": 2}
"""Their variants have none."""

WORKLOADS = (
    Workload("ingest", _ingest, ("out.arrow",), target=2, floor=True, reads=lambda inputs: inputs.csv),
    Workload("export", _export, ("out.psv",), target=2, floor=True),
    _ingest_variant("ingest_guess", _ingest_guess),
    _ingest_variant("ingest_crlf", _ingest),
    _ingest_variant("ingest_quoted", _ingest),
    _ingest_variant("ingest_rejects", _ingest_rejects),
    Workload("ingest_jsonl", _ingest_jsonl, ("out.arrow",), _head_rows, floor=True),
    Workload("export_jsonl", _export_jsonl, ("out.jsonl",), _head_rows, floor=True),
    Workload("to_parquet", _to_parquet, ("out.parquet",)),
    Workload("from_parquet", _from_parquet, ("out.csv",)),
    Workload("query", _query, ("out.csv",), _query_rows),
    *(
        Workload(name, _sort, ("out.arrow",), _sorted_rows, _sort_leeway, tuple(sets), TARGETS.get(name), floor=True)
        for name, sets in SORTS.items()
    ),
    *(
        Workload(name, _join, ("out.arrow",), _joined_rows, _join_leeway, tuple(sets), TARGETS.get(name), floor=True)
        for name, sets in JOINS.items()
    ),
    *(
        Workload(name, _partition, ("files",), _partitioned_rows, _partition_leeway, ("tpch",), it.target, floor=True)
        for name, it in PARTITIONS.items()
    ),
    _multirecord("multirecord", target=2),
    _multirecord("multirecord_totals", baseline=Baseline("multirecord", 1.1)),
    _multirecord("multirecord_groups", baseline=Baseline("multirecord", 1.1)),
    _multirecord("multirecord_header", baseline=Baseline("multirecord", 1.1)),
    _multirecord("multirecord_fixed", baseline=Baseline("multirecord")),
    Workload(
        "multirecord_read",
        record_jobs.read,
        ("tables",),
        floor=True,
        check=record_files.check_read,
        baseline=Baseline("ingest", 2),
        reads=lambda inputs: inputs.folder / TEXT_FILE,
    ),
    Workload(
        "persist_first",
        staging.first_load,
        (staging.STAGE,),
        check=staging.check_first,
        peer_targets={"duckdb": 2, "polars": 1},
    ),
    Workload(
        "persist", staging.second_load, (staging.STAGE,), target=2, check=staging.check_second, setup=staging.load_once
    ),
    Workload("stage_query", staging.query, ("out.csv",), _query_rows, target=1, setup=staging.load_once),
    Workload(
        "stage_query_aged",
        staging.query_aged,
        ("out.csv",),
        _aged_query_rows,
        baseline=Baseline("stage_query", 1.5),
        setup=staging.load_daily,
    ),
    Workload("small", _small, ("out.arrow", "out.csv"), _small_rows, sets=("small",), runs=30, milliseconds=True),
)


def workload_named(name: str) -> Workload:
    return next(workload for workload in WORKLOADS if workload.name == name)
