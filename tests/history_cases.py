"""Small histories and races, for the tests of commits in folders and in stores."""

import json
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet

from driver import Rawflow, finish, node
from history_model import History, Load, rows_of
from staging import Staged, assert_rows, assert_views, day, persist, views

# The least and the greatest of its column, so that any statistics would have it.
SECRETS = ["0-erase-me-Qx7", "~-erase-me-Zk9"]
PURGE = "name like '%erase%'"


def snapshot(number: int) -> Load:
    """From one day to the next, a key comes, one goes and one changes."""
    keys = range(number, number + 4)
    return Load(pa.table({"id": keys, "name": [f"{key}/{(key + number) // 3}" for key in keys]}), day(number))


def with_loads(rawflow: Rawflow, rng: Random, *days: int, stage: str = "stage") -> Staged:
    staged = Staged(rawflow, rng, ["id"], stage, limits=[])
    for number in days:
        assert staged.load(snapshot(number))
    return staged


def files_in(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_no_leftovers(files: dict[str, bytes]) -> None:
    """Requires that a commit names each of a stage's files outside the logs."""
    named = set()
    for name, data in files.items():
        table, _, inner = name.partition("/_delta_log/")
        if inner.endswith(".json"):
            actions = map(json.loads, data.splitlines())
            named |= {name} | {f"{table}/{action['add']['path']}" for action in actions if "add" in action}
    assert set(files) <= named, set(files) - named


def machine(rawflow: Rawflow, name: str) -> Rawflow:
    """One that shares only the store."""
    (rawflow.folder / name).mkdir()
    other = Rawflow(rawflow.binary, rawflow.folder / name)
    other.env = rawflow.env | other.env | {"RAWFLOW_STATE": str(other.folder / "state")}
    return other


def race(runs: list[tuple[Rawflow, str]]) -> None:
    outcomes = [finish(process) for process in [rawflow.start("run", job) for rawflow, job in runs]]
    assert not any(status for status, _ in outcomes), outcomes


def race_increments(machines: list[Rawflow], stage: str) -> None:
    """Each brings a key of its own and changes one that they share, as of the time of its run."""
    runs, count = [], len(machines)
    for number, rawflow in enumerate(machines):
        rawflow.put(f"{number}.csv", f"id,run\n-1,{number}\n{number},{number}\n")
        sink = persist(stage, table="T", key=["id"], load="incremental")
        runs.append((rawflow, rawflow.job_of({"t": node("dsv", f"{number}.csv")}, {"history": sink}, f"{number}.yaml")))
    race(runs)
    found = rows_of(views(machines[0], stage)["THistory"])
    order = sorted((start, run) for key, run, start, _ in found if key >= 0)
    assert sorted(run for _, run in order) == list(range(count))
    assert len({start for start, _ in order}) == count
    ends = [*(start for start, _ in order[1:]), None]
    own = [(run, run, start, None) for start, run in order]
    assert_rows(found, own + [(-1, run, start, end) for (start, run), end in zip(order, ends, strict=True)], "THistory")


def race_snapshots(machines: list[Rawflow], rng: Random, stage: str) -> None:
    """Each day's load is run twice."""
    runs, model = [], History(["id"])
    for number, rawflow in enumerate(machines):
        load = snapshot(number // 2 + 1)
        model = model.loaded(load)
        runs.append((rawflow, Staged(rawflow, rng, ["id"], stage).job(load, f"load{number}")))
    race(rng.sample(runs, len(runs)))
    assert_views(views(machines[0], stage), model)
    assert machines[0].call("stage", "log", stage, "T").count("full load") == len(machines) // 2


def with_secrets(rawflow: Rawflow, rng: Random, key: list[str]) -> Staged:
    """The secrets are in a current version, in one that has ended, and in a load that was undone."""
    staged = Staged(rawflow, rng, key, limits=[])
    for number, names in enumerate([["ann", *SECRETS], ["bo", "cy", SECRETS[1]], SECRETS], 1):
        staged.load(Load(pa.table({"id": range(len(names)), "name": names}), day(number)))
    staged.undo()
    return staged


def files_with_secrets(rawflow: Rawflow) -> list[str]:
    """In their bytes, or in their values, which may be compressed."""
    found = []
    for name, data in files_in(rawflow.folder / "stage").items():
        if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
            data += str(pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read().to_pylist()).encode()
        found += [name] * (b"erase-me" in data)
    return found
