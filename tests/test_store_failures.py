"""A store that refuses, goes away or is left part-way: objects stay whole, and local sinks keep in step with them."""

from signal import SIGKILL, SIGTERM

import pytest

from driver import Rawflow, finish, node
from faults import Shim
from proxy import Fault, Request
from stores import LARGE, SECRET, TOKEN, Store

RUN = ("run", "job.yaml", "--run-id=only")
OLD = {"a.csv": "id\n0\n", "b.csv": "id\n0\n", "log.csv": "id\n0\n"}
NEW = {"a.csv": "id\n0\n1\n", "b.csv": "id\n0\n2\n", "log.csv": "id\n0\n1\n2\n"}

on_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


def prepare(rawflow: Rawflow, store: Store, also: str | None = None) -> None:
    """A job that appends to a local file and to two objects, and may write `large.csv` to another URL."""
    rawflow.put("in.csv", "id,k\n1,a\n2,b\n")
    rawflow.put("out/log.csv", OLD["log.csv"])
    for name in ["a.csv", "b.csv"]:
        store.put(name, OLD[name])
    paths = {"local": "out/log.csv", "remote": store.url("{k}.csv")}
    sinks = {name: node("dsv", path, "t", columns=["id"], write="append") for name, path in paths.items()}
    sources = {"t": node("dsv", "in.csv")}
    if also:
        sources["large"], sinks["also"] = node("dsv", "large.csv"), node("dsv", also, "large")
    rawflow.job_of(sources, sinks)


def outputs(rawflow: Rawflow, store: Store) -> dict[str, str]:
    found = store.texts() | {"log.csv": (rawflow.folder / "out/log.csv").read_text()}
    return {name: "large" if text == LARGE else text for name, text in found.items()}


def fail(rawflow: Rawflow) -> str:
    said = rawflow.call(*RUN, "--log=debug", status=1)
    assert SECRET not in said and TOKEN not in said
    return said


def assert_untouched(rawflow: Rawflow, store: Store) -> None:
    assert outputs(rawflow, store) == OLD
    assert not store.open_uploads()
    assert not rawflow.litter()


def assert_completes(rawflow: Rawflow, store: Store) -> None:
    store.proxy.mend()
    assert "published the rest" in rawflow.call(*RUN)
    assert outputs(rawflow, store) == NEW
    assert not rawflow.litter()


def test_a_missing_bucket(rawflow: Rawflow, store: Store) -> None:
    rawflow.put("large.csv", "id\n1\n")
    prepare(rawflow, store, also=store.url("rows.txt", "missing"))
    assert f"{store.bucket}missing" in fail(rawflow)
    assert_untouched(rawflow, store)
    assert f"{store.bucket}missing" in rawflow.call("convert", store.url("*.csv", "missing"), "-", status=1)


def test_a_store_that_refuses_all_writes(rawflow: Rawflow, store: Store) -> None:
    prepare(rawflow, store)
    store.proxy.fault = lambda request: Fault.REFUSE if request.method == "PUT" else None
    said = fail(rawflow)
    assert store.url("a.csv") in said and "AccessDenied" in said
    assert_untouched(rawflow, store)


def test_a_store_that_refuses_a_part(rawflow: Rawflow, store: Store) -> None:
    rawflow.put("large.csv", LARGE)
    prepare(rawflow, store, also=store.url("large.txt"))
    faults = iter([None, Fault.REFUSE])
    store.proxy.fault = lambda request: next(faults, None) if request.is_part else None
    assert store.url("large.txt") in fail(rawflow)
    assert_untouched(rawflow, store)


def test_a_store_that_refuses_the_second_object(rawflow: Rawflow, store: Store) -> None:
    prepare(rawflow, store)
    store.proxy.fault = lambda request: Fault.REFUSE if request.writes("b.csv") else None
    assert "next run" in fail(rawflow)
    assert store.url("b.csv") in fail(rawflow)
    assert outputs(rawflow, store) == NEW | {"b.csv": OLD["b.csv"]}
    assert_completes(rawflow, store)


@on_s3
def test_a_store_that_goes_away(rawflow: Rawflow, store: Store) -> None:
    prepare(rawflow, store)
    store.proxy.fault = lambda request: Fault.HANG_UP if request.writes("b.csv") else None
    said = fail(rawflow)
    assert store.url("b.csv") in said and "next run" in said
    assert_completes(rawflow, store)


@on_s3
def test_completing_does_not_replace_newer_rows(rawflow: Rawflow, store: Store) -> None:
    prepare(rawflow, store)
    store.proxy.fault = lambda request: Fault.REFUSE if request.writes("b.csv") else None
    fail(rawflow)
    store.proxy.mend()
    store.put("b.csv", "id\n0\n99\n")
    _, said = finish(rawflow.start(*RUN))
    assert "99" in store.texts()["b.csv"].split()
    assert store.url("b.csv") in said


def test_an_object_that_changes_while_it_is_read(rawflow: Rawflow, store: Store) -> None:
    def change(request: Request) -> None:
        if request.range:
            store.put("in.csv", "id\n2\n")

    store.put("in.csv", "id\n1\n")
    store.proxy.fault = change
    assert "changed while" in rawflow.call("convert", store.url("in.csv"), "out.csv", status=1)
    assert not rawflow.litter()


@on_s3
def test_an_object_that_changes_while_it_is_appended_to(rawflow: Rawflow, store: Store) -> None:
    def change(request: Request) -> None:
        if request.is_part:
            store.put("a.csv", "id\n0\n99\n")

    rawflow.put("large.csv", LARGE)
    prepare(rawflow, store, also=store.url("large.txt"))
    store.proxy.fault = change
    assert f"changed {store.url('a.csv')}" in fail(rawflow)
    assert outputs(rawflow, store) == OLD | {"a.csv": "id\n0\n99\n"}
    assert not store.open_uploads()


def test_sigterm_aborts_an_upload(rawflow: Rawflow, store: Store) -> None:
    rawflow.put("large.csv", LARGE)
    prepare(rawflow, store, also=store.url("large.txt"))
    store.proxy.fault = lambda request: Fault.STALL if request.is_part else None
    process = rawflow.start(*RUN)
    while process.poll() is None and not store.proxy.has_stalled.wait(0.05):
        pass
    process.terminate()
    assert finish(process) == (-SIGTERM, "error: interrupted\n")
    assert_untouched(rawflow, store)


@on_s3
def test_a_kill_at_each_step(rawflow: Rawflow, store: Store, shim: Shim) -> None:
    prepare(rawflow, store)
    whole = shim.run(rawflow, *RUN)
    for step in range(whole.step("rename", "/journal"), whole.step("unlink", "/committed") + 2):
        prepare(rawflow, store)
        run = ("run", "job.yaml", f"--run-id={step}")
        killed = shim.run(rawflow, *run, step=step, fault=SIGKILL)
        found = outputs(rawflow, store)
        assert killed.status == -SIGKILL and all(found[name] in (OLD[name], NEW[name]) for name in OLD), killed
        assert "cut short" in shim.run(rawflow, *run).output, killed
        assert outputs(rawflow, store) == NEW, killed
        assert not list(rawflow.folder.rglob(".rawflow-*")), killed
    # The killed runs' copies of objects go when a run next makes one.
    rawflow.call("convert", store.url("a.csv"), "-")
    assert not rawflow.litter()
