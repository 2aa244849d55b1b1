"""The cases of `budget` that load several copies of `tpch`, each with keys of its own, into one history table."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from harness import snapshots
from harness.arrow import read_raw, schema_of
from harness.check import Disagreement, files_in
from harness.commands import Failure, rawflow, watch
from harness.generate import prepare
from harness.jobs import declared_csv, write_job
from harness.outcome import Line, measured
from harness.sets import TPCH
from harness.staging import STAGE, TABLE, load

CASES = ("persist_first", "persist", "persist_incremental", "history")
"""Each works on the table that those before it leave, so they run too, chosen or not."""
INCREMENTAL_ROWS = 1_000
AMOUNT = snapshots.changing(TPCH)


@dataclass(frozen=True)
class Tally:
    """Stands for rows that are too many to compare."""

    rows: int = 0
    amount: Decimal = Decimal(0)

    @classmethod
    def of(cls, rows: pa.Table | pa.RecordBatch) -> "Tally":
        return cls(len(rows), pc.sum(rows[AMOUNT], min_count=0).as_py())

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, self.amount + other.amount)

    def __mul__(self, times: int) -> "Tally":
        return Tally(self.rows * times, self.amount * times)

    def __str__(self) -> str:
        return f"{self.rows} rows that add up to {self.amount}"


@dataclass(frozen=True)
class Load:
    kind: str
    rows: Iterable[pa.Table]
    current: Tally
    """The table's current rows after this load."""
    closes: Tally


def run(cases: Sequence[str], copies: int, scale: float, memory: str, folder: Path) -> Iterator[Line]:
    stage, source = folder / STAGE, folder / "load.csv"
    needed = CASES[: max(map(CASES.index, cases)) + 1]
    loads = _loads(read_raw(prepare(TPCH, "ingest", folder, scale).raw), copies)
    current, closed = Tally(), Tally()
    for day, (case, it) in enumerate(zip(needed, loads, strict=False)):
        label = f"{_write_csv(source, it.rows):,} rows" + f" into {current.rows:,}" * bool(day)
        current, closed, before = it.current, closed + it.closes, _bytes_in(stage)
        job = write_job(folder, load(TPCH, declared_csv(source, TPCH), stage, day, it.kind))
        line = measured(case, label, memory, rawflow("run", job), partial(_check_current, stage, current))
        source.unlink()
        if case in cases:
            yield line if line.problem else replace(line, written=f"{(_bytes_in(stage) - before) / 1e6:,.2f} MB")
        if line.problem and case != needed[-1]:
            raise Failure(f"{', '.join(needed[day + 1 :])} did not run, after {case}: {line.problem}")
    if "history" in cases:
        out = folder / "history.arrow"
        command = rawflow("sql", "--stage", stage, f"select * from {TABLE}History", "-o", out)
        label = f"{(current + closed).rows:,} versions"
        yield measured("history", label, memory, command, partial(_check_history, out, current, closed))


def _loads(first: pa.Table, copies: int) -> Iterator[Load]:
    step = snapshots.last_key(TPCH, first)

    def copied(rows: pa.Table) -> Iterator[pa.Table]:
        # Each copy leaves room for the new keys of its second snapshot.
        return (snapshots.shifted(TPCH, rows, 2 * step * copy) for copy in range(copies))

    yield Load("full", copied(first), Tally.of(first) * copies, Tally())
    second = snapshots.second(TPCH, first)
    current = Tally.of(second) * copies
    yield Load("full", copied(second), current, Tally.of(snapshots.closed(first)) * copies)

    # The changes lie all through the table, so no file can be passed over for its range of keys.
    count = min(INCREMENTAL_ROWS, current.rows)
    places = np.sort(np.random.default_rng(snapshots.SEED).choice(current.rows, count, replace=False))
    copy, row = np.divmod(places, len(second))
    old = snapshots.shifted(TPCH, second.take(row), 2 * step * copy)
    new = snapshots.raised(TPCH, old, np.ones(count, np.int64))
    yield Load("incremental", [new], current + Tally.of(new) + Tally.of(old) * -1, Tally.of(old))


def _write_csv(path: Path, tables: Iterable[pa.Table]) -> int:
    """Returns how many rows there are. Syncs the file, so that its write-back does not fall into a timed run."""
    rows = 0
    with path.open("wb") as file:
        with csv.CSVWriter(file, schema_of(TPCH)) as writer:
            for table in tables:
                writer.write_table(table)
                rows += len(table)
        file.flush()
        os.fsync(file.fileno())
    return rows


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_in(folder))


def _check_current(stage: Path, expected: Tally) -> None:
    out = stage.with_name("tally.arrow")
    select = f"select count(*) as row_count, sum({AMOUNT}) as amount from {TABLE}Current"
    watch(rawflow("sql", "--stage", stage, select, "-o", out), "time")
    _compare("current", Tally(*read_raw(out).to_pylist()[0].values()), expected)


def _check_history(path: Path, current: Tally, closed: Tally) -> None:
    found_current, found_closed = Tally(), Tally()
    try:
        for batch in read_raw(path).select([AMOUNT, "enddate"]).to_batches():
            found_current += Tally.of(batch.filter(batch["enddate"].is_null()))
            found_closed += Tally.of(batch.filter(batch["enddate"].is_valid()))
    except (OSError, KeyError, pa.ArrowException) as error:
        raise Disagreement(f"{path.name} cannot be read: {error}") from error
    _compare("current", found_current, current)
    _compare("closed", found_closed, closed)


def _compare(what: str, found: Tally, expected: Tally) -> None:
    if found != expected:
        raise Disagreement(f"the {what} versions are {found}, not {expected}")
