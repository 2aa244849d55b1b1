"""Measures rawflow alone on more data than memory, and prints a Markdown table. Exits with 1 if it fails or is wrong.

The inputs are generated, and removed afterwards. The folder needs room for about four times the largest size,
and 1.5 GB for each copy of `tpch`.
"""

import argparse
import os
import statistics
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from harness import bulk, large_history, one_parent
from harness.check import Disagreement
from harness.commands import Failure, rawflow, watch
from harness.contenders import Rawflow
from harness.jobs import Job, write_job
from harness.options import add_subset, positive, rawflow_binary
from harness.outcome import Line, failed, measured
from harness.partitions import MANY_KEYS
from harness.table import align, machine

STEPS: dict[str, Job] = {
    "sort": {"sort": {"from": "children", "by": ["k"]}},
    "merge_join": {"merge_join": {"left": "children", "right": "parents", "keys": {"k": "parent_k"}}},
    "sql_join": {"sql": "select * from children join parents on k = parent_k"},
    "group_by": {"sql": "select k, sum(amount) as amount, count(*) as n, min(label) as label from children group by k"},
}
JOINS = ("merge_join", "sql_join")
IN_ORDER = ("sort", "merge_join")
APPENDED_ROWS = 1_000
APPENDS = 21
RUNS_MEMORY = "64MB"
KEYS_MEMORY = "256MB"
OPEN_FILES = 256
LEGEND = (
    f"A join also reads a parent for every {bulk.CHILDREN_PER_PARENT} rows, a tenth as many bytes, and `group_by` has "
    f"about as many groups. `append` adds {APPENDED_ROWS:,} rows and is the median of {APPENDS}; the others run once. "
    f"`keys` writes a CSV file for each key, with at most {OPEN_FILES} files open. "
    "`one_parent` writes a multi-record file; its variants have totals in the parent's line or the file's header. "
    "The loads follow each other into one table, from CSV; written is what each adds to it. `history` then reads all "
    "of it into a raw file. Heap is peak anonymous memory."
)


def main() -> int:
    options = _parse_arguments()
    version = Rawflow(rawflow_binary()).version
    steps = [case for case in options.cases if case in STEPS]
    parts: list[Callable[[Path], Iterator[Line]]] = []
    if steps:
        parts += [partial(_steps, steps, size, options.memory) for size in options.sizes]
    if "append" in options.cases:
        parts.append(partial(_append, options.append_sizes))
    if "runs" in options.cases:
        parts.append(partial(_runs, options.sorted_runs, options.run_rows))
    if "keys" in options.cases:
        parts.append(partial(_keys, options.keys, options.keys_size))
    if cases := [case for case in options.cases if case in one_parent.CASES]:
        parts.append(partial(one_parent.run, cases, options.children, options.parent_memory))
    if cases := [case for case in options.cases if case in large_history.CASES]:
        parts.append(partial(large_history.run, cases, options.copies, options.scale, options.memory))

    options.data.mkdir(parents=True, exist_ok=True)
    lines, problems = [], []
    for part in parts:
        with tempfile.TemporaryDirectory(dir=options.data.resolve(), prefix="rawflow-budget-") as scratch:
            # Spill to the same disk.
            os.environ["TMPDIR"] = scratch
            try:
                for line in part(Path(scratch)):
                    print(f"{line.case}, {line.input}: {line.problem or line.time}", file=sys.stderr)
                    lines.append(line)
            except Failure as failure:
                problems.append(str(failure))

    lines.sort(key=lambda line: options.cases.index(line.case))
    problems += [f"{line.case}, {line.input}: {line.problem}" for line in lines if line.problem]
    cells = [[line.case, line.input, line.memory or "default", line.time, line.heap, line.written] for line in lines]
    table = align([["case", "input", "--memory", "time", "heap", "written"], *cells])
    print(f"{machine()}; rawflow {version}", "", *table, "", LEGEND, sep="\n")
    if problems:
        print("", *(f"- {textwrap.shorten(problem, 300)}" for problem in problems), sep="\n")
    return int(bool(problems))


def _steps(cases: Sequence[str], size: float, memory: str, folder: Path) -> Iterator[Line]:
    children, parents, out = (folder / f"{name}.arrow" for name in ("children", "parents", "out"))
    total = bulk.write_children(children, bulk.rows_in(size))
    if set(cases) & set(JOINS):
        bulk.write_parents(parents, bulk.rows_in(size))
    for case in cases:
        sources = [children, parents] if case in JOINS else [children]
        job: Job = {
            "sources": {path.stem: {"raw": {"path": path}} for path in sources},
            "steps": {"result": STEPS[case]},
            "sinks": {"output": {"raw": {"from": "result", "path": out}}},
        }
        command = rawflow("run", write_job(folder, job))
        yield _once(case, f"{size:g} GB", memory, command, out, total, in_order=case in IN_ORDER)


def _append(sizes: Sequence[float], folder: Path) -> Iterator[Line]:
    new = folder / "new.arrow"
    times: dict[float, list[float]] = {size: [] for size in sizes}
    for size in times:
        bulk.write_children(new, bulk.rows_in(size))
        _convert(new, folder / f"{size}.arrow", "--sort-by", "k")
    for seed in range(1, APPENDS + 1):
        bulk.write_children(new, APPENDED_ROWS, seed)
        for size, seconds in times.items():
            seconds.append(_convert(new, folder / f"{size}.arrow", "--write", "append"))
    for size, seconds in times.items():
        yield Line("append", f"{size:g} GB", None, f"{statistics.median(seconds) * 1000:.1f} ms")


def _runs(runs: int, rows: int, folder: Path) -> Iterator[Line]:
    """Every append draws its keys from one range, so each starts a run that overlaps all the others."""
    new, file, out = (folder / f"{name}.arrow" for name in ("new", "runs", "out"))
    total = 0
    for seed in range(runs):
        total += bulk.write_children(new, rows, seed)
        _convert(new, file, *(("--write", "append") if seed else ("--sort-by", "k")))
    label = f"{runs:,} runs, {file.stat().st_size / 1e9:.2g} GB"
    for memory in (RUNS_MEMORY, None):
        yield _once("runs", label, memory, rawflow("convert", file, out), out, total, in_order=True)


def _keys(keys: int, size: float, folder: Path) -> Iterator[Line]:
    source, out, rows = folder / "children.arrow", folder / "out", bulk.rows_in(size)
    total = bulk.write_children(source, rows, key_count=keys)
    limited = ["/bin/sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh"]
    command = rawflow("convert", source, out / "{k}.csv", "--memory", KEYS_MEMORY)
    try:
        seconds, _, heap = watch([*limited, *command], "sample")
        files = bulk.check_files(out, rows, total)
    except (Failure, Disagreement) as problem:
        yield failed("keys", f"{keys:,} keys, {size:g} GB", KEYS_MEMORY, problem)
    else:
        yield Line("keys", f"{files:,} keys, {size:g} GB", KEYS_MEMORY, f"{seconds:.2f} s", f"{heap / 1e6:.0f} MB")


def _once(case: str, label: str, memory: str | None, command: list[str], out: Path, total: int, in_order: bool) -> Line:
    line = measured(case, label, memory, command, partial(bulk.check, out, total, in_order))
    out.unlink(missing_ok=True)
    return line


def _convert(source: Path, target: Path, *options: str) -> float:
    try:
        return watch(rawflow("convert", source, target, *options), "time")[0]
    except Failure as failure:
        raise Failure(f"convert to {target.name} {' '.join(options)}: {failure}") from failure


def _parse_arguments() -> argparse.Namespace:
    def sizes(text: str) -> list[float]:
        return [positive(float)(size) for size in text.split(",")]

    parser = argparse.ArgumentParser(prog="benches/budget", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=tempfile.gettempdir(), metavar="DIR", help="a folder on disk (%(default)s)")
    add_subset(parser, "cases", [*STEPS, "append", "runs", "keys", *one_parent.CASES, *large_history.CASES])
    add("--sizes", type=sizes, default="1,2.5,5,10", metavar="A,B", help="GB to sort, join or group (%(default)s)")
    add("--memory", default="512MB", metavar="SIZE", help="rawflow's budget for those, and for history (%(default)s)")
    add("--append-sizes", type=sizes, default="0.01,10", metavar="A,B", help="GB to append to (%(default)s)")
    add("--sorted-runs", type=positive(int), default=1_000, metavar="N", help="in the file of `runs` (%(default)s)")
    add("--run-rows", type=positive(int), default=10_000, metavar="N", help="in each of those (%(default)s)")
    add("--keys", type=positive(int), default=MANY_KEYS, metavar="N", help="to write a file for (%(default)s)")
    add("--keys-size", type=positive(float), default=1, metavar="GB", help="of their rows (%(default)s)")
    add("--children", type=positive(int), default=10_000_000, metavar="N", help="of `one_parent` (%(default)s)")
    add("--parent-memory", default="64MB", metavar="SIZE", help="rawflow's budget for those (%(default)s)")
    add("--copies", type=positive(int), default=10, metavar="N", help="of `tpch` in the history table (%(default)s)")
    add("--scale", type=positive(float), default=1.0, help="of each copy; 1, the default, is 6 million rows")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
