"""A load or a purge that is killed at any step leaves the old history or the new, and the next run clears up."""

from random import Random
from signal import SIGKILL

import pytest

from driver import Rawflow, finish
from faults import Shim
from history_cases import (
    PURGE,
    assert_no_leftovers,
    files_in,
    files_with_secrets,
    machine,
    snapshot,
    with_loads,
    with_secrets,
)
from history_model import Row, rows_of
from nightly import Nightly
from staging import assert_views, views


class Eve(Nightly):
    """A folder that is copied for each step of a command."""

    def __init__(self, rawflow: Rawflow) -> None:
        self.folder, self.eve = rawflow.folder, machine(rawflow, "eve")


def seen(rawflow: Rawflow) -> list[Row] | None:
    """The History view, or None if there is no table."""
    status, said = finish(rawflow.start("sql", "--stage=stage", "select * from THistory", "--output=seen.arrow"))
    assert status == 0 or "there is no staged table" in said, said
    return None if status else sorted(rows_of(rawflow.read("seen.arrow")), key=str)


@pytest.mark.parametrize("days", [[], [1, 3]], ids=["first", "late"])
def test_a_kill_at_each_step_of_a_load(rawflow: Rawflow, rng: Random, shim: Shim, days: list[int]) -> None:
    eve = Eve(rawflow)
    staged = with_loads(eve.eve, rng, *days)
    job, old = staged.job(snapshot(2)), seen(eve.eve)
    steps = shim.run(whole := eve.copy(), "run", job).steps
    assert_views(views(whole), staged.model.loaded(snapshot(2)))
    new = seen(whole)

    def check(rawflow: Rawflow, step: int) -> None:
        assert shim.run(rawflow, "run", job, step=step, fault=SIGKILL).status == -SIGKILL
        assert seen(rawflow) in (old, new)
        again = shim.run(rawflow, "run", job)
        assert again.status == 0, again.output
        assert seen(rawflow) == new
        assert len(list(rawflow.folder.glob("stage/T/_delta_log/*"))) == len(days) + 1
        assert_no_leftovers(files_in(rawflow.folder / "stage"))
        assert not rawflow.litter()

    eve.at_each(range(len(steps)), check)


def test_a_kill_at_each_step_of_a_purge(rawflow: Rawflow, rng: Random, shim: Shim) -> None:
    eve, purge = Eve(rawflow), ("stage", "purge", "stage", "T", "--where", PURGE)
    with_secrets(eve.eve, rng, ["id"])
    steps = shim.run(whole := eve.copy(), *purge).steps
    old, new = seen(eve.eve), seen(whole)
    assert old != new

    def check(rawflow: Rawflow, step: int) -> None:
        assert shim.run(rawflow, *purge, step=step, fault=SIGKILL).status == -SIGKILL
        assert seen(rawflow) in (old, new)
        again = shim.run(rawflow, *purge)
        assert again.status == 0, again.output
        assert seen(rawflow) == new
        assert not files_with_secrets(rawflow)
        assert not rawflow.litter()

    eve.at_each(range(len(steps)), check)
