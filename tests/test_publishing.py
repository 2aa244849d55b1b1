"""A run that is killed, or meets an error, at any step leaves whole files, and the next loses and doubles no row."""

from errno import EIO, ENOSPC
from signal import SIGKILL

import pytest

from driver import Node, Rawflow, node
from faults import Shim
from nightly import NEW, OLD, RUN, SINKS, Nightly, assert_each_old_or_new, assert_recovers, ids


def test_a_kill_at_each_step(nightly: Nightly, shim: Shim) -> None:
    def check(rawflow: Rawflow, step: int) -> None:
        assert shim.run(rawflow, *RUN, step=step, fault=SIGKILL).status == -SIGKILL
        assert_each_old_or_new(rawflow)
        assert_recovers(rawflow, shim)

    nightly.at_each(range(len(nightly.whole.steps)), check)


def test_an_error_at_each_step(nightly: Nightly, shim: Shim) -> None:
    def record(rawflow: Rawflow) -> str:
        return (rawflow.folder / ".rawflow/job.yaml.json").read_text()

    def check(rawflow: Rawflow, step: int) -> None:
        needs_room = nightly.whole.steps[step].startswith(("write", "mkdir", "link", "rename"))
        run = shim.run(rawflow, *RUN, step=step, fault=ENOSPC if needs_room else EIO)
        said = f"{run.steps[step]}: {run.output}"
        assert run.status in (0, 1), said
        is_published = run.status == 0 or "the outputs were published" in run.output
        assert ids(rawflow) == (NEW if is_published else OLD), said
        assert record(rawflow) == (new_record if is_published else old_record), said
        if run.status:
            assert "No space left" in run.output or "Input/output error" in run.output, said
            assert not rawflow.litter(), said
        elif rawflow.litter():
            assert_recovers(rawflow, shim)

    (after := nightly.copy()).call(*RUN)
    old_record, new_record = record(nightly.eve), record(after)
    nightly.at_each(range(len(nightly.whole.steps)), check)


@pytest.mark.parametrize(("call", "name"), [("ftruncate64", "large.arrow"), ("unlink", "/journal")])
def test_a_kill_at_each_step_of_a_recovery(nightly: Nightly, shim: Shim, call: str, name: str) -> None:
    def recover(rawflow: Rawflow, step: int) -> list[str]:
        shim.run(rawflow, *RUN, step=nightly.whole.step(call, name), fault=SIGKILL)
        return shim.run(rawflow, *RUN, step=step, fault=SIGKILL).steps

    def check(rawflow: Rawflow, step: int) -> None:
        recover(rawflow, step)
        assert_each_old_or_new(rawflow)
        assert_recovers(rawflow, shim)

    # Once the journal is gone, what is left is like a run that was killed before it wrote one.
    steps = recover(nightly.copy(), -1)
    last = next(at for at, step in enumerate(steps) if step.startswith("unlink ") and step.endswith("/journal"))
    nightly.at_each(range(last + 3), check)


@pytest.mark.parametrize("sink", SINKS)
def test_a_job_that_shares_one_target_recovers_them_all(nightly: Nightly, shim: Shim, sink: str) -> None:
    rawflow = nightly.copy()
    shim.run(rawflow, *RUN, step=nightly.whole.step("unlink", "/journal"), fault=SIGKILL)
    assert ids(rawflow) == NEW
    # It fails after the recovery, and so changes nothing itself.
    other = rawflow.job_of({"t": node("dsv", "missing.csv")}, {sink: SINKS[sink]}, "other.yaml")
    assert "undid its changes" in rawflow.call("run", other, status=1)
    assert ids(rawflow) == OLD
    assert not rawflow.litter()
    assert_recovers(rawflow, shim)


def test_a_job_with_another_path_for_the_file_recovers_first(nightly: Nightly, shim: Shim) -> None:
    rawflow = nightly.copy()
    shim.run(rawflow, *RUN, step=nightly.whole.step("unlink", "/journal"), fault=SIGKILL)
    rawflow.put("more.csv", "id,name\n99,log\n")
    sink = node("dsv", "out/{name}.csv", "t", columns=["id"], write="append")
    rawflow.call("run", rawflow.job_of({"t": node("dsv", "more.csv")}, {"more": sink}, "other.yaml"))
    rawflow.call(*RUN)
    assert sorted(ids(rawflow)["out/log.csv"]) == [*NEW["out/log.csv"], 99]


def test_a_tag_keeps_the_files_of_a_pruning_sink_that_does_not_run(rawflow: Rawflow) -> None:
    rawflow.put("in.csv", "id,k\n1,a\n")
    sinks = {name: node("dsv", f"out/{name}{{k}}.csv", "t", prune=True, tags=[name]) for name in ["x", "xy"]}
    rawflow.call("run", job := rawflow.job_of({"t": node("dsv", "in.csv")}, sinks))
    rawflow.call("run", job, "--tag=x")
    assert set(rawflow.texts("out")) == {"xa.csv", "xya.csv"}


def syncs(rawflow: Rawflow, shim: Shim, files: int, sink: Node) -> int:
    rawflow.put("in.csv", "id\n" + "".join(f"{number}\n" for number in range(files)))
    run = shim.run(rawflow, "run", rawflow.job_of({"t": node("dsv", "in.csv")}, {"out": sink}))
    assert run.status == 0 and len(list(rawflow.folder.glob("out/*"))) == files, run.output
    return sum("sync" in step.split()[0] for step in run.steps)


def test_many_new_files_take_few_syncs(rawflow: Rawflow, shim: Shim) -> None:
    assert 0 < syncs(rawflow, shim, 2000, node("dsv", "out/{id}.csv", "t")) <= 12


def test_many_appends_in_many_folders_take_few_syncs(rawflow: Rawflow, shim: Shim) -> None:
    for _ in range(2):
        assert 0 < syncs(rawflow, shim, 50, node("raw", "out/{id}/rows.arrow", "t", write="append")) <= 12
