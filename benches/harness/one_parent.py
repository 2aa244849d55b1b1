"""The cases of `budget` that write a multi-record file in which one parent has all the children."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from harness import bulk
from harness.arrow import write_raw
from harness.check import Disagreement
from harness.commands import rawflow
from harness.jobs import Job, write_job
from harness.layouts import Variant
from harness.outcome import Line, measured

CASES = {"one_parent": Variant(), "one_parent_groups": Variant(groups=True), "one_parent_header": Variant(header=True)}
COLUMNS = ("k", "id", "amount", "label")


def run(cases: Sequence[str], rows: int, memory: str, folder: Path) -> Iterator[Line]:
    children, parents, out = folder / "children.arrow", folder / "parents.arrow", folder / "out.txt"
    total = bulk.write_children(children, rows, key_count=1)
    write_raw(parents, pa.table({"parent_k": [0]}))
    for case in cases:
        variant, totals = CASES[case], f",{rows},{total}"
        job: Job = {
            "sources": {
                "parents": {"raw": {"path": parents, "sorted_by": ["parent_k"]}},
                "children": {"raw": {"path": children, "sorted_by": ["k", "id"]}},
            },
            "sinks": {"output": {"records": {"path": out, "layout": _layout(variant)}}},
        }
        first_lines = [f"H{totals}"] * variant.header + ["P,0" + totals * variant.groups]
        check = partial(_check, out, first_lines, rows, total)
        yield measured(case, f"{rows:,} children", memory, rawflow("run", write_job(folder, job)), check)
        out.unlink(missing_ok=True)


def _layout(variant: Variant) -> list[Job]:
    totals = [{"total": "count(children)"}, {"total": "sum(children.amount)"}]
    header: Job = {"name": "header", "fields": [{"text": "H"}, *totals]}
    parents: Job = {
        "table": "parents",
        "key": ["parent_k"],
        "fields": [{"text": "P"}, "parent_k", *totals * variant.groups],
        "children": [{"table": "children", "parent": ["k"], "key": ["id"], "fields": [{"text": "C"}, *COLUMNS]}],
    }
    return [header] * variant.header + [parents]


def _check(path: Path, first_lines: Sequence[str], rows: int, total: int) -> None:
    found_rows, found_total = 0, 0
    try:
        with path.open() as file:
            if (found := [file.readline().rstrip("\n") for _ in first_lines]) != first_lines:
                raise Disagreement(f"the file starts with {found}, not {first_lines}")
        for batch in csv.open_csv(path, csv.ReadOptions(skip_rows=len(first_lines), column_names=["tag", *COLUMNS])):
            if not np.array_equal(batch["id"].to_numpy(), np.arange(found_rows, found_rows + len(batch))):
                raise Disagreement(f"the children after the first {found_rows} are out of order")
            found_rows, found_total = found_rows + len(batch), found_total + int(batch["amount"].to_numpy().sum())
    except (OSError, pa.ArrowException) as error:
        raise Disagreement(f"{path.name} cannot be read: {error}") from error
    if (found_rows, found_total) != (rows, total):
        raise Disagreement(f"{found_rows} children add up to {found_total}, not {rows} to {total}")
