"""Ctrl-C and SIGTERM take back what a run has begun."""

import os
from signal import SIGINT, SIGTERM, Signals

import pytest

from driver import Rawflow, finish, node
from faults import Shim
from nightly import NEW, OLD, RUN, Nightly, ids


@pytest.mark.parametrize("signal", [SIGINT, SIGTERM], ids=["int", "term"])
def test_while_reading_and_while_waiting_for_a_lock(rawflow: Rawflow, signal: Signals) -> None:
    os.mkfifo(rawflow.folder / "in.csv")
    job = rawflow.job_of({"t": node("dsv", "in.csv")}, {"out": node("dsv", "new/folder/{id}.csv", "t")})
    with rawflow.start("run", job) as reading, (rawflow.folder / "in.csv").open("w") as pipe:
        print("id\n1", file=pipe, flush=True)
        waiting = rawflow.start("run", job)
        assert waiting.stderr and "waiting for another run" in waiting.stderr.readline()
        held = set(rawflow.folder.rglob("*.lock"))
        waiting.send_signal(signal)
        assert finish(waiting)[0] == -signal
        assert held and set(rawflow.folder.rglob("*.lock")) == held
        reading.send_signal(signal)
        assert finish(reading) == (-signal, "error: interrupted\n")
    assert not (rawflow.folder / "new").exists()
    assert not rawflow.litter()


def test_while_writing_and_publishing(nightly: Nightly, shim: Shim) -> None:
    def check(rawflow: Rawflow, step: int) -> None:
        signal = SIGINT if step % 2 else SIGTERM
        run = shim.run(rawflow, *RUN, step=step, fault=signal)
        said = f"{run.steps[step]}: {run.status}, {run.output}"
        # A signal that comes too late to stop the publish may be too late to change the exit status too.
        allowed = [(-signal, OLD)] if step < last_change else [(-signal, OLD), (-signal, NEW), (0, NEW)]
        assert (run.status, ids(rawflow)) in allowed, said
        assert not rawflow.litter(), said

    steps = nightly.whole.steps
    last_change = max(at for at, step in enumerate(steps) if step.startswith("rename "))
    nightly.at_each(range(0, len(steps), 3), check)
