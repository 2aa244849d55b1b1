"""Runs the binary in a folder of its own."""

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any

import pyarrow as pa

Node = dict[str, Any]

# No operator gets less than 1 MB, so a few MB of rows are enough to spill and to merge in several passes.
TINY = "--memory=1MB"
THREADS = ["--threads=1", "--threads=2", "--threads=7"]


def any_limits(rng: Random) -> list[str]:
    return [rng.choice(THREADS), *rng.choice([[TINY], ["--memory=8MB"], []])]


def raw(path: str, **options: Any) -> Node:
    return {"raw": {"path": path, **options}}


def node(kind: str, path: str, table: str | list[str] | None = None, **options: Any) -> Node:
    """A source, or with a table a sink."""
    return {kind: {"path": path, **({"from": table} if table else {}), **options}}


def finish(process: subprocess.Popen[str]) -> tuple[int, str]:
    """The exit status, and stdout and then stderr."""
    with process:
        try:
            output = "".join(process.communicate(timeout=300))
        finally:
            process.kill()
    return process.returncode, output


class Rawflow:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.spills = folder / "spills"
        self.spills.mkdir(exist_ok=True)
        self.env = {"TMPDIR": str(self.spills)}

    def start(self, *args: str, env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        env = os.environ | self.env | (env or {})
        pipe = subprocess.PIPE
        return subprocess.Popen([self.binary, *args], cwd=self.folder, env=env, stdout=pipe, stderr=pipe, text=True)

    def call(self, *args: str, status: int = 0) -> str:
        """Returns stdout and then stderr."""
        found, output = finish(self.start(*args))
        assert found == status, f"{args}\n{output}"
        return output

    def put(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def texts(self, folder: str) -> dict[str, str]:
        """Every file under a folder, hidden ones too."""
        top = self.folder / folder
        return {path.relative_to(top).as_posix(): path.read_text() for path in top.rglob("*") if path.is_file()}

    def litter(self) -> list[Path]:
        """Locks, stages and temporary files."""
        return [*self.folder.rglob(".rawflow-*"), *self.spills.iterdir()]

    def job_of(self, sources: dict[str, Node], sinks: dict[str, Node], name: str = "job.yaml") -> str:
        self.put(name, json.dumps({"sources": sources, "sinks": sinks}))
        return name

    def job(self, tables: Iterable[str], step: Node | None = None, /, **sink: Any) -> str:
        """Writes a job from NAME.arrow for each table, through the step if there is one, to out.arrow."""
        sources = {name: raw(f"{name}.arrow") for name in tables}
        steps = {"step": step} if step else {}
        sinks = {"out": raw("out.arrow", **{"from": [*sources, *steps][-1]}, **sink)}
        (self.folder / "job.yaml").write_text(json.dumps({"sources": sources, "steps": steps, "sinks": sinks}))
        return "job.yaml"

    def run(self, job: str, *limits: str) -> pa.Table:
        self.call("run", job, *limits)
        return self.read("out.arrow")

    def run_at_all_limits(self, rng: Random, job: str) -> pa.Table:
        """Runs a job at each thread count and each budget, paired at random, and requires the same bytes."""
        first = None
        for threads, memory in zip(rng.sample(THREADS, 3), [[], ["--memory=8MB"], [TINY]], strict=True):
            self.call("run", job, threads, *memory)
            written = (self.folder / "out.arrow").read_bytes()
            first = first or written
            is_same = written == first
            assert is_same, f"other bytes with {threads} {memory}"
        return self.read("out.arrow")

    def read(self, name: str) -> pa.Table:
        table = pa.ipc.open_file((self.folder / name).read_bytes()).read_all()
        table.validate(full=True)
        return table

    def runs(self, name: str) -> list[int]:
        """The number of rows in each sorted run of a raw file."""
        footer = pa.ipc.open_file((self.folder / name).read_bytes()).metadata
        return list(json.loads(footer[b"rawflow.sort"])["runs"])

    def write(self, name: str, table: pa.Table, batch_rows: int | None = None) -> None:
        """Writes a file with pyarrow, so that it claims no order."""
        with pa.ipc.new_file(str(self.folder / name), table.schema) as writer:
            writer.write_table(table, batch_rows)

    def write_sorted(self, name: str, parts: Iterable[pa.Table], sort_by: list[Any]) -> None:
        """Appends each part in turn to a raw file, where it usually starts a run."""
        for part in parts:
            self.write("part.arrow", part)
            self.call("convert", "part.arrow", name, "--write=append", f"--out=sort_by={json.dumps(sort_by)}")
