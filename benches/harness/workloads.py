"""What is timed: for each workload, rawflow's job and the table that every contender must produce."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from harness.arrow import read_raw
from harness.sets import Inputs

Job = dict[str, object]


def _all_rows(inputs: Inputs) -> pa.Table:
    return read_raw(inputs.raw)


@dataclass(frozen=True)
class Workload:
    name: str
    job: Callable[..., Job]
    """Makes rawflow's job from the inputs and the path of each output."""
    outputs: tuple[str, ...]
    """File names, whose extensions tell `check.READERS` the format."""
    expected: Callable[[Inputs], pa.Table] = _all_rows
    sets: tuple[str, ...] = ("tpch", "mixed")
    target: float | None = None
    """The ratio to reach: the best peer's time over rawflow's."""
    floor: bool = False
    """Whether to also time writing as many bytes as rawflow does."""
    runs: int | None = None
    """Overrides `--runs`."""
    milliseconds: bool = False


def _declared_csv(inputs: Inputs) -> Job:
    return {"dsv": {"path": inputs.csv, "columns": inputs.data.columns}}


def _copy(source: Job, sink: str, path: Path, **options: object) -> Job:
    return {"sources": {"input": source}, "sinks": {"output": {sink: {"from": "input", "path": path, **options}}}}


def _ingest(inputs: Inputs, out: Path) -> Job:
    return _copy(_declared_csv(inputs), "raw", out)


def _export(inputs: Inputs, out: Path) -> Job:
    return _copy({"raw": {"path": inputs.raw}}, "dsv", out, delimiter="|")


def _ingest_guess(inputs: Inputs, out: Path) -> Job:
    return _copy({"dsv": {"path": inputs.csv}}, "raw", out)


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
    keys, sums = inputs.data.group_by, inputs.data.sums
    totals = _all_rows(inputs).group_by(keys).aggregate([*((column, "sum") for column in sums), ([], "count_all")])
    return totals.rename_columns({"count_all": "row_count"}).sort_by([(key, "ascending") for key in keys])


def _small(inputs: Inputs, raw: Path, csv: Path) -> Job:
    return {
        "sources": {"input": _declared_csv(inputs)},
        "steps": {"large": {"sql": "select * from input where quantity >= 500"}},
        "sinks": {"kept": {"raw": {"from": "large", "path": raw}}, "sent": {"dsv": {"from": "large", "path": csv}}},
    }


def _small_rows(inputs: Inputs) -> pa.Table:
    return _all_rows(inputs).filter(pc.field("quantity") >= 500)


WORKLOADS = (
    Workload("ingest", _ingest, ("out.arrow",), target=2, floor=True),
    Workload("export", _export, ("out.psv",), target=2, floor=True),
    Workload("ingest_guess", _ingest_guess, ("out.arrow",)),
    Workload("to_parquet", _to_parquet, ("out.parquet",)),
    Workload("from_parquet", _from_parquet, ("out.csv",)),
    Workload("query", _query, ("out.csv",), _query_rows),
    Workload("small", _small, ("out.arrow", "out.csv"), _small_rows, sets=("small",), runs=30, milliseconds=True),
)
