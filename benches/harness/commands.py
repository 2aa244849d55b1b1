"""Starts rawflow and the peers."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import stopwatch
from harness.options import rawflow_binary

RAWFLOW = "rawflow"
PEER_COMMAND = (sys.executable, "-m", "harness.peers")


class Failure(Exception):
    """A command did not succeed."""


class Overtime(Failure):
    """A peer was stopped at its time limit."""


def rawflow(*arguments: str | Path) -> list[str]:
    return [rawflow_binary(), *map(str, arguments), "--quiet"]


def watch(
    command: Sequence[str], mode: str, times_itself: bool = False, limit: float | None = None
) -> tuple[float, int, int]:
    """Runs a command under `stopwatch`, and returns seconds, peak RSS and peak heap."""
    watched = [sys.executable, "-I", "-S", stopwatch.__file__, mode, *command]
    done = subprocess.run(watched, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    if limit and done.returncode == 128 + signal.SIGALRM:
        raise Overtime(f"over {limit:g} s")
    if done.returncode:
        raise Failure(f"exit status {done.returncode}: {done.stderr.strip()}")
    *printed, seconds, rss, heap = done.stdout.split()
    return float(printed[-1] if times_itself else seconds), int(rss), int(heap)
