"""rawflow's jobs for persistent staging, and the check of any contender's history."""

import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa

from harness import snapshots
from harness.arrow import read_raw, write_raw
from harness.cache import cached
from harness.check import Check, Leeway, check
from harness.commands import PEER_COMMAND, RAWFLOW, rawflow, watch
from harness.jobs import Job, declared_csv, write_job
from harness.loads import DAYS, SECOND, as_of, second_csv
from harness.sets import DataSet, Inputs

TABLE = "Item"
STAGE = "stage"
"""The output of a load: a folder, in which each contender keeps its history in its own way."""
READ_BACK_SECONDS = 600


def load(data: DataSet, source: Job, stage: Path, day: int, kind: str = "full") -> Job:
    options = {"stage": stage, "table": TABLE, "key": data.key, "as_of": as_of(day), "load": kind}
    return {"sources": {"input": source}, "sinks": {"history": {"persist": {"from": "input", **options}}}}


def first_load(inputs: Inputs, stage: Path) -> Job:
    return load(inputs.data, declared_csv(inputs.csv, inputs.data), stage, 0)


def second_load(inputs: Inputs, stage: Path) -> Job:
    return load(inputs.data, declared_csv(second_csv(inputs), inputs.data), stage, 1)


def query(inputs: Inputs, out: Path) -> Job:
    return _query(inputs, out.parent / STAGE, out)


def query_aged(inputs: Inputs, out: Path) -> Job:
    return _query(inputs, _aged_stage(inputs), out)


def _query(inputs: Inputs, stage: Path, out: Path) -> Job:
    return {
        "sources": {"staged": {"stage": {"path": stage}}},
        "steps": {"totals": {"sql": inputs.data.query(f"staged.{TABLE}Current")}},
        "sinks": {"output": {"dsv": {"from": "totals", "path": out}}},
    }


def load_once(inputs: Inputs, out: Path) -> None:
    _run(first_load(inputs, out / STAGE))


def load_daily(inputs: Inputs, _out: Path) -> None:
    """The stage is kept with the inputs. Delete it after a change to how rawflow stores history."""
    cached(_aged_stage(inputs), partial(_age, inputs))


def _aged_stage(inputs: Inputs) -> Path:
    return inputs.folder / f"{STAGE}-{DAYS}-days"


def _age(inputs: Inputs, stage: Path) -> None:
    _run(first_load(inputs, stage))
    changes = stage.with_name("changes.arrow")
    for day, rows in enumerate(snapshots.daily(inputs.data, read_raw(inputs.raw)), 1):
        write_raw(changes, rows)
        _run(load(inputs.data, {"raw": {"path": changes}}, stage, day, "incremental"))


def _run(job: Job) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        watch(rawflow("run", write_job(Path(scratch), job)), "time")


def check_first(inputs: Inputs) -> Check:
    rows = read_raw(inputs.raw)
    return partial(_check, inputs, rows, rows.slice(0, 0))


def check_second(inputs: Inputs) -> Check:
    return partial(_check, inputs, read_raw(inputs.raw_named(SECOND)), snapshots.closed(read_raw(inputs.raw)))


def _check(inputs: Inputs, current: pa.Table, closed: pa.Table, contender: str, stage: Path) -> None:
    """Each contender reads its own history back: the current rows, and the versions that have ended, in any order."""
    files = [stage.with_name(name) for name in ("current.arrow", "closed.arrow")]
    if contender == RAWFLOW:
        ended = f"select {', '.join(inputs.data.columns)} from {TABLE}History where enddate is not null"
        for select, file in zip([f"select * from {TABLE}Current", ended], files, strict=True):
            watch(rawflow("sql", "--stage", stage, select, "-o", file), "time")
    else:
        arguments = (READ_BACK_SECONDS, inputs.workload, inputs.data.name, inputs.folder, stage, *files)
        watch([*PEER_COMMAND, contender, "read_history", *map(str, arguments)], "time")
    for file, expected in zip(files, (current, closed), strict=True):
        check(file, expected, Leeway(inputs.data.key))
