"""Turns a contender and a workload into command lines."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from harness.commands import PEER_COMMAND, RAWFLOW, watch
from harness.jobs import write_job
from harness.sets import Inputs
from harness.workloads import Workload


@dataclass(frozen=True)
class Form:
    """One way for a contender to do a workload."""

    contender: str
    name: str
    command: tuple[str, ...]
    times_itself: bool
    """Whether the command prints its own seconds, to leave out Python's start and imports."""
    limit: float | None = None
    """The seconds after which the command ends by SIGALRM."""
    setup: Callable[[], object] | None = None
    """Called once, untimed. Every run starts with a fresh copy of what it leaves in the folder of the outputs."""


class Contender(Protocol):
    name: str
    version: str

    def forms(self, workload: Workload, inputs: Inputs, out: Path) -> list[Form]:
        """Each way to do the workload, writing into the folder `out`; none if it takes no part."""


class Rawflow:
    def __init__(self, binary: str) -> None:
        self.name = RAWFLOW
        self.version = _ask(binary, "--version").removeprefix("rawflow").strip()
        self._binary = binary

    def forms(self, workload: Workload, inputs: Inputs, out: Path) -> list[Form]:
        job = write_job(out.parent, workload.job(inputs, *(out / name for name in workload.outputs)), workload.name)
        command = (self._binary, "run", str(job), "--quiet")
        setup = partial(workload.setup, inputs, out) if workload.setup else None
        return [Form(self.name, workload.name, command, times_itself=False, setup=setup)]


class Peer:
    def __init__(self, name: str, limit: float) -> None:
        description = json.loads(_ask(*PEER_COMMAND, name))
        self.name = name
        self.version: str = description["version"]
        self._limit = limit
        self._forms: dict[str, list[str]] = description["forms"]
        self._setups: dict[str, str] = description["setups"]

    def forms(self, workload: Workload, inputs: Inputs, out: Path) -> list[Form]:
        arguments = (
            str(self._limit),
            workload.name,
            inputs.data.name,
            str(inputs.folder),
            *(str(out / name) for name in workload.outputs),
        )

        def form(name: str) -> Form:
            setup = None
            if name in self._setups:
                first = (*PEER_COMMAND, self.name, self._setups[name], *arguments)
                setup = partial(watch, first, "time", limit=self._limit)
            command = (*PEER_COMMAND, self.name, name, *arguments)
            return Form(self.name, name, command, times_itself=True, limit=self._limit, setup=setup)

        return [form(name) for name in self._forms.get(workload.name, [])]


def _ask(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"error: `{' '.join(command)}` failed\n  help: leave it out with --contenders")
    return done.stdout
