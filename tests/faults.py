"""Runs the binary with faults.c preloaded."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from signal import Signals

from driver import Rawflow, finish


@dataclass
class Outcome:
    status: int
    output: str
    steps: list[str]
    """Each call that changes a file, such as `rename out/a.csv`."""

    def step(self, call: str, name: str) -> int:
        """The number of the first such call."""
        return next(at for at, step in enumerate(self.steps) if step.startswith(f"{call} ") and step.endswith(name))


class Shim:
    def __init__(self, folder: Path) -> None:
        self.library = folder / "faults.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", self.library, source, "-ldl"], check=True)

    def run(self, rawflow: Rawflow, *args: str, step: int = -1, fault: int = 0) -> Outcome:
        """The fault is a signal or an errno."""
        log = rawflow.folder / "steps.log"
        log.write_text("")
        env = {"LD_PRELOAD": str(self.library), "FAULT_LOG": str(log), "FAULT_STEP": str(step)}
        env["FAULT_SIGNAL" if isinstance(fault, Signals) else "FAULT_ERRNO"] = str(int(fault))
        status, output = finish(rawflow.start(*args, env=env))
        return Outcome(status, output, log.read_text().replace(f"{rawflow.folder}/", "").splitlines())
