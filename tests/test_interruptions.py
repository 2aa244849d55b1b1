"""Runs that are killed, or that race each other, lose no rows and leave no spill files."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from subprocess import Popen

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import reference
import tables
from driver import TINY, Rawflow, finish, node
from reference import Key, assert_same


def padded(first: int, count: int) -> pa.Table:
    return pa.table({"id": np.arange(first, first + count), "text": pa.repeat("x" * 1000, count)})


def wait_for(process: Popen[str], condition: Callable[[], bool]) -> bool:
    """False if the process ends first."""
    while process.poll() is None:
        if condition():
            return True
    return False


@pytest.mark.seeds(2)
def test_a_killed_append_leaves_the_old_rows_or_the_new(rawflow: Rawflow, rng: Random) -> None:
    path, stored = rawflow.folder / "out.arrow", padded(0, 10)
    rawflow.write_sorted(path.name, [stored], ["id"])
    job = rawflow.job(["t"], write="append")
    for _ in range(10):
        rows, size = padded(len(stored), rng.choice([10, 4000])), path.stat().st_size
        rawflow.write("t.arrow", rows)
        with rawflow.start("run", job) as process:
            # The commit is a small part of the run, so most kills are timed from its first write.
            if rng.random() < 0.8:
                wait_for(process, lambda: path.stat().st_size != size)  # noqa: B023
            time.sleep(rng.choice([0, 0.002, 0.03]) * rng.random())
            process.kill()
        found = rawflow.read(path.name)
        stored = stored if len(found) == len(stored) else pa.concat_tables([stored, rows])
        assert_same(found, stored)
        assert pl.read_ipc(path).height == len(stored)

    rawflow.write("t.arrow", rows := padded(len(stored), 5))
    assert_same(rawflow.run(job), stored := pa.concat_tables([stored, rows]))
    assert rawflow.runs(path.name) == [len(stored)]
    assert not list(rawflow.folder.glob(".*"))


@pytest.mark.parametrize("modes", [["append"], ["append", "merge"]], ids="-".join)
def test_racing_writes_lose_nothing(rawflow: Rawflow, rng: Random, modes: list[str]) -> None:
    rows = padded(0, 4000)
    parts = tables.split(rng, rows.take(rng.sample(range(len(rows)), len(rows))), 8)
    for number, part in enumerate(parts):
        rawflow.write(f"{number}.arrow", part)
    racing = [
        rawflow.start("convert", f"{number}.arrow", "out.arrow", "--sort-by=id", f"--write={rng.choice(modes)}")
        for number in range(len(parts))
    ]
    messages = [process.communicate()[1] for process in racing]
    assert [process.returncode for process in racing] == [0] * len(parts), messages
    assert_same(reference.sort(rawflow.read("out.arrow"), [Key("id")]), rows)
    rawflow.call("convert", "out.arrow", "back.arrow")
    assert_same(rawflow.read("back.arrow"), rows)


@pytest.mark.parametrize(
    ("path", "mode"), [("out/{k}.csv", "append"), ("out/{k}_{#}.csv", "append"), ("out/{k}_{#}.csv", "create_always")]
)
def test_racing_runs_on_one_set_take_turns(rawflow: Rawflow, path: str, mode: str) -> None:
    jobs, rows = [], []
    for run in range(6):
        rows.append(sorted(f"{run},{number},{number % 20}" for number in range(40 + 20 * run)))
        rawflow.put(f"{run}.csv", "\n".join(["run,number,k", *rows[run]]))
        sink = node("dsv", path, "t", write=mode, **({"rollover": {"rows": 2}} if "#" in path else {}))
        jobs.append(rawflow.job_of({"t": node("dsv", f"{run}.csv")}, {"out": sink}, f"{run}.yaml"))
    outcomes = [finish(process) for process in [rawflow.start("run", job) for job in jobs]]
    assert not any(status for status, _ in outcomes), outcomes
    found = sorted(line for text in rawflow.texts("out").values() for line in text.split()[1:])
    assert found in ([sorted(row for own in rows for row in own)] if mode == "append" else rows)
    assert not rawflow.litter()


def test_racing_retries_commit_once(rawflow: Rawflow) -> None:
    rawflow.put("in.csv", "id\n1\n")
    job = rawflow.job_of({"t": node("dsv", "in.csv")}, {"out": node("dsv", "out/{id}.csv", "t", write="append")})
    outcomes = [finish(process) for process in [rawflow.start("run", job, "--run-id=same") for _ in range(4)]]
    assert not any(status for status, _ in outcomes), outcomes
    assert rawflow.texts("out") == {"1.csv": "id\n1\n"}


@pytest.mark.skipif(sys.platform != "linux", reason="finds open files in /proc")
@pytest.mark.parametrize(
    "sql",
    [
        "select * from t order by id desc",
        "select max(a.text), max(b.text) from t a join t b on a.id = b.id",
        "select distinct id, text from t",
    ],
    ids=["sort", "join", "aggregate"],
)
def test_a_kill_leaves_no_spill_file(rawflow: Rawflow, sql: str) -> None:
    def is_spilling() -> bool:
        with suppress(OSError):
            return any(file.readlink().parent == rawflow.spills for file in Path(f"/proc/{process.pid}/fd").iterdir())
        return False

    rawflow.write("t.arrow", padded(0, 50_000), 1000)
    with rawflow.start("run", rawflow.job(["t"], {"sql": sql}), TINY) as process:
        assert wait_for(process, is_spilling)
        process.kill()
    assert not list(rawflow.spills.iterdir())
    assert not (rawflow.folder / "out.arrow").exists()
