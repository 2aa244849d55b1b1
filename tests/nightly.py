"""A job with every kind of local change, on the eve of its second run."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from driver import Rawflow, node
from faults import Shim

RUN = ("run", "job.yaml", "--run-id=second")

SINKS = {
    "replaced": node("dsv", "out/all.csv", "t", columns=["id"]),
    "keyed": node("dsv", "sets/{k}/{#}.csv", "t", columns=["id"], rollover={"rows": 2}, prune=True),
    "text": node("dsv", "out/log.csv", "t", columns=["id"], write="append"),
    "copied": node("raw", "out/small.arrow", "t", write="append"),
    "in_place": node("raw", "out/large.arrow", "t", write="append"),
}

Files = dict[str, list[int]]

OLD: Files = {
    "out/all.csv": [1, 2, 3, 4],
    "sets/a/1.csv": [1, 2],
    "sets/a/2.csv": [3],
    "sets/b/1.csv": [4],
    "out/log.csv": [1, 2, 3, 4],
    "out/small.arrow": [1, 2, 3, 4],
    "out/large.arrow": [0, 1, 2, 3, 4],
}
NEW: Files = {
    "out/all.csv": [5, 6, 7, 8],
    "sets/a/1.csv": [6],
    "sets/c/1.csv": [5, 7],
    "sets/c/2.csv": [8],
    "out/log.csv": [1, 2, 3, 4, 5, 6, 7, 8],
    "out/small.arrow": [1, 2, 3, 4, 5, 6, 7, 8],
    "out/large.arrow": [0, 1, 2, 3, 4, 5, 6, 7, 8],
}


def ids(rawflow: Rawflow) -> Files:
    """The rows of each file that a reader sees."""
    found = {}
    for path in [*rawflow.folder.glob("out/**/*"), *rawflow.folder.glob("sets/**/*")]:
        name = path.relative_to(rawflow.folder).as_posix()
        if path.is_file() and "/.rawflow-" not in name:
            is_raw = path.suffix == ".arrow"
            found[name] = rawflow.read(name)["id"].to_pylist() if is_raw else [*map(int, path.read_text().split()[1:])]
    return found


def assert_each_old_or_new(rawflow: Rawflow) -> None:
    found = ids(rawflow)
    for name in {*found, *OLD, *NEW}:
        assert found.get(name) in (OLD.get(name), NEW.get(name)), name


def assert_recovers(rawflow: Rawflow, shim: Shim) -> None:
    """Runs the job again, which must say what it found, and give every row once."""
    found, has_stages = ids(rawflow), any(rawflow.folder.rglob(".rawflow-*.tmp"))
    rerun = shim.run(rawflow, *RUN)
    assert rerun.status == 0, rerun.output
    assert ("cut short" in rerun.output) == has_stages, rerun.output
    assert found in (OLD, NEW) or "undid" in rerun.output, rerun.output
    assert ids(rawflow) == NEW, rerun.output
    assert not rawflow.litter()


class Nightly:
    def __init__(self, binary: Path, shim: Shim, folder: Path) -> None:
        self.folder = folder
        (folder / "eve/out").mkdir(parents=True)
        self.eve = Rawflow(binary, folder / "eve")
        self.eve.write("out/large.arrow", pa.table({"id": [0], "k": ["x" * 1_100_000]}))
        self.eve.put("in/1.csv", "id,k\n1,a\n2,a\n3,a\n4,b\n")
        self.eve.call("run", self.eve.job_of({"t": node("dsv", "in/*.csv", once=True)}, SINKS), "--run-id=first")
        assert ids(self.eve) == OLD
        self.eve.put("in/2.csv", "id,k\n5,c\n6,a\n7,c\n8,c\n")
        self.whole = shim.run(rawflow := self.copy(), *RUN)
        assert ids(rawflow) == NEW, self.whole.output

    def copy(self) -> Rawflow:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return Rawflow(self.eve.binary, shutil.copytree(self.eve.folder, folder, dirs_exist_ok=True))

    def at_each(self, steps: Iterable[int], check: Callable[[Rawflow, int], None]) -> None:
        """Checks each step in a copy of its own, which is kept if the check fails."""

        def failure(step: int) -> str | None:
            rawflow = self.copy()
            try:
                check(rawflow, step)
            except AssertionError as error:
                return f"step {step}, in {rawflow.folder}: {error}"
            shutil.rmtree(rawflow.folder)
            return None

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            outcomes = list(pool.map(failure, steps))
        failures = [outcome for outcome in outcomes if outcome]
        assert outcomes and not failures, "\n".join(failures)
