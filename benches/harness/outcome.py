"""A line of the table that `budget` prints."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.check import Disagreement
from harness.commands import Failure, watch
from harness.table import ABSENT


@dataclass(frozen=True)
class Line:
    case: str
    input: str
    memory: str | None
    time: str
    heap: str = ABSENT
    written: str = ABSENT
    problem: str | None = None


def failed(case: str, label: str, memory: str | None, problem: Failure | Disagreement) -> Line:
    return Line(case, label, memory, "fails" if isinstance(problem, Failure) else "disagrees", problem=str(problem))


def measured(case: str, label: str, memory: str | None, command: list[str], check: Callable[[], None]) -> Line:
    """Runs rawflow once, and then checks its output."""
    try:
        seconds, _, heap = watch([*command, "--memory", memory] if memory else command, "sample")
        check()
    except (Failure, Disagreement) as problem:
        return failed(case, label, memory, problem)
    return Line(case, label, memory, f"{seconds:.2f} s", f"{heap / 1e6:.0f} MB")
