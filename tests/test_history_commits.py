"""A history's commits in a folder: races, what a purge leaves, checkpoints, and other Delta programs."""

from random import Random
from signal import SIGKILL

import pyarrow as pa
import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from driver import Rawflow
from faults import Shim
from history_cases import (
    PURGE,
    SECRETS,
    assert_no_leftovers,
    files_in,
    files_with_secrets,
    race_increments,
    race_snapshots,
    snapshot,
    with_loads,
    with_secrets,
)
from history_model import Load, rows_of
from staging import Staged, assert_rows, day


def test_racing_loads_take_turns(rawflow: Rawflow, rng: Random) -> None:
    race_increments([rawflow] * 6, "increments")
    race_snapshots([rawflow] * 6, rng, "snapshots")
    for stage in "increments", "snapshots":
        assert_no_leftovers(files_in(rawflow.folder / stage))
    assert not rawflow.litter()


def purge_secrets(staged: Staged) -> None:
    staged.purge(PURGE, lambda version: version.row[1] in SECRETS)


@pytest.mark.parametrize("key", [["id"], ["name"], []], ids=["in_a_value", "in_the_key", "no_key"])
def test_a_purge_leaves_no_byte(rawflow: Rawflow, rng: Random, shim: Shim, key: list[str]) -> None:
    staged = with_secrets(rawflow, rng, key)
    staged.compact()
    # A killed load leaves its rows in a file that no commit names.
    job = staged.job(load := Load(pa.table({"id": [7, 8], "name": SECRETS}), day(9)))
    whole = shim.run(rawflow, "run", job)
    staged.expect(load)
    staged.undo()
    assert shim.run(rawflow, "run", job, step=whole.step("fsync", "/T"), fault=SIGKILL).status == -SIGKILL
    assert len(files_with_secrets(rawflow)) >= 5
    purge_secrets(staged)
    assert not files_with_secrets(rawflow)
    staged.check_views()


def test_a_purge_leaves_no_byte_after_another_program_has_optimized(rawflow: Rawflow, rng: Random) -> None:
    staged = with_secrets(rawflow, rng, ["id"])
    table = DeltaTable(rawflow.folder / "stage/T")
    table.optimize.compact()
    table.create_checkpoint()
    purge_secrets(staged)
    staged.check_views()
    assert not files_with_secrets(rawflow)


def assert_delta_reads(staged: Staged) -> None:
    table = DeltaTable(staged.rawflow.folder / "stage/T")
    rows = rows_of(table.to_pyarrow_dataset().to_table(), ["id", "name", "_rf_start", "_rf_deleted"])
    versions = [(*version.row[:2], version.start, False) for version in staged.model.all()]
    assert_rows((row for row in rows if not row[-1]), versions, "the Delta table")


def test_a_log_with_a_checkpoint(rawflow: Rawflow, rng: Random) -> None:
    staged = with_loads(rawflow, rng, *range(2, 29))
    assert list(rawflow.folder.glob("stage/T/_delta_log/*25.checkpoint.parquet"))
    staged.check_views()
    assert_delta_reads(staged)
    # Each of these needs commits from before the checkpoint.
    for _ in range(3):
        staged.undo()
    staged.load(snapshot(5))
    staged.load(snapshot(1))
    staged.check()
    assert_delta_reads(staged)


def test_another_program_may_optimize(rawflow: Rawflow, rng: Random) -> None:
    def load(number: int) -> Load:
        rows = snapshot(number).rows
        others = {"time": pa.time64("ns"), "instant": pa.timestamp("ns", "UTC"), "local": pa.timestamp("ms")}
        for name, kind in (others | {"unsigned": pa.uint64()}).items() if number > 1 else ():
            rows = rows.append_column(name, rows["id"].cast(kind))
        return Load(rows, day(number))

    staged = Staged(rawflow, rng, ["id"], limits=[])
    for number in 1, 2, 4, 5:
        staged.load(load(number))
    assert DeltaTable(rawflow.folder / "stage/T").optimize.compact()["numFilesRemoved"] == 4
    staged.note("another program")
    staged.check()
    staged.load(load(3))
    staged.check_views()
    staged.undo()
    staged.undo()
    staged.load(load(6))
    staged.check()
    assert_delta_reads(staged)


def test_another_program_may_not_delete(rawflow: Rawflow, rng: Random) -> None:
    staged = with_loads(rawflow, rng, 1, 2)
    table = DeltaTable(rawflow.folder / "stage/T")
    table.delete("id = 2")
    files = files_in(rawflow.folder / "stage")
    commands = [("run", staged.job(snapshot(3))), ("sql", "--stage=stage", "select * from TCurrent")]
    for command in [*commands, ("stage", "compact", "stage", "T")]:
        assert "another program changed the rows" in rawflow.call(*command, status=1)
    assert files_in(rawflow.folder / "stage") == files

    # As the message advises.
    table.restore(1)
    staged.load(snapshot(3))
    staged.check_views()
