"""A history in an object store, which machines share without a lock."""

from collections.abc import Callable
from random import Random

import pytest

from driver import Rawflow
from history_cases import assert_no_leftovers, machine, race_increments, race_snapshots, snapshot, with_loads
from proxy import Fault, Request
from staging import Staged, day
from stores import Store

in_stores = pytest.mark.parametrize("store", ["s3", "azure"], indirect=True)


@in_stores
def test_racing_machines_lose_and_double_nothing(rawflow: Rawflow, rng: Random, store: Store) -> None:
    machines = [machine(rawflow, name) for name in "abcd"]
    race_increments(machines, store.url("increments"))
    race_snapshots(machines, rng, store.url("snapshots"))
    assert_no_leftovers(store.objects())
    assert not rawflow.litter()


@pytest.mark.parametrize(
    ("store", "winner", "file"),
    [("azure", "load", ".json"), ("s3", "undo", ".json"), ("s3", "purge", ".parquet")],
    indirect=["store"],
)
def test_a_load_that_is_beaten(rawflow: Rawflow, rng: Random, store: Store, winner: str, file: str) -> None:
    """The winner does all its work while the load's request for that file is on its way."""
    staged = with_loads(machine(rawflow, "winner"), rng, 1, 2, stage=store.url("stage"))
    actions: dict[str, Callable[[], object]] = {
        "load": lambda: staged.load(snapshot(4)),
        "undo": staged.undo,
        "purge": lambda: staged.purge("id = 3", lambda version: version.row[0] == 3),
    }

    def hold(request: Request) -> None:
        if request.writes(file):
            store.proxy.mend()
            actions[winner]()

    store.proxy.fault = hold
    rawflow.call("run", Staged(rawflow, rng, ["id"], staged.stage).job(snapshot(3)))
    staged.expect(snapshot(3))
    assert len(staged.log) == 4
    staged.check_views()
    staged.check_log()
    assert_no_leftovers(store.objects())
    assert not rawflow.litter()


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_machine_that_is_killed_before_its_commit(rawflow: Rawflow, rng: Random, store: Store) -> None:
    staged = with_loads(machine(rawflow, "other"), rng, 1, stage=store.url("stage"))
    job = Staged(rawflow, rng, ["id"], staged.stage).job(snapshot(2))
    store.proxy.fault = lambda request: Fault.STALL if request.writes(".json") else None
    with rawflow.start("run", job) as process:
        has_stalled = store.proxy.has_stalled.wait(60)
        process.kill()
    assert has_stalled
    store.proxy.mend()
    staged.check_views()

    # The other machine takes the version that the killed run has in its journal.
    staged.load(snapshot(3))
    assert_no_leftovers(store.objects())
    rawflow.call("run", job)
    staged.expect(snapshot(2))
    staged.check()
    assert_no_leftovers(store.objects())
    assert not rawflow.litter()


@in_stores
def test_every_command_in_a_store(rawflow: Rawflow, rng: Random, store: Store) -> None:
    staged = with_loads(rawflow, rng, 1, 3, 2, stage=store.url("a stage"))
    assert rawflow.call("sql", "--stage", staged.stage, "show tables").split() == ["name", "TCurrent", "THistory"]
    staged.check_last_diff()
    staged.compact()
    staged.undo()
    staged.check_diff(day(1), day(3))
    staged.purge("id = 3", lambda version: version.row[0] == 3)
    assert sum(name.endswith(".parquet") for name in store.objects()) == 1
    staged.load(snapshot(4))
    staged.check()
