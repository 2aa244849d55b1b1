"""Takes a staged table and its model through the same steps."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

import pyarrow as pa

import tables
from driver import Node, Rawflow, any_limits, node, raw
from history_model import History, Load, Refused, Row, Version, rows_of

INSTANT = pa.timestamp("us", "UTC")
DAY = 86_400 * 10**9


def day(number: int) -> int:
    """Of January 2020, in nanoseconds."""
    return (18_261 + number) * DAY


def spelt(time: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time // 1000)).isoformat()


def persist(stage: str = "stage", source: str | list[str] = "t", **options: Any) -> Node:
    return {"persist": {"from": source, "stage": stage, **options}}


def assert_rows(found: Iterable[Row], expected: Iterable[Row], what: str) -> None:
    """In any order."""
    extra, missing = (has := Counter(found)) - (wanted := Counter(expected)), wanted - has
    assert not extra and not missing, f"{what} has {extra.most_common(5)}, and lacks {missing.most_common(5)}"


def views(rawflow: Rawflow, stage: str = "stage", *limits: str) -> dict[str, pa.Table]:
    """Both views of each table."""
    sink = node("raw", "views/{@table}.arrow", "staged.*")
    rawflow.call("run", rawflow.job_of({"staged": node("stage", stage)}, {"all": sink}, "views.yaml"), *limits)
    found = {}
    for file in list((rawflow.folder / "views").iterdir()):
        found[file.stem] = rawflow.read(f"views/{file.name}")
        file.unlink()
    return found


def assert_views(found: dict[str, pa.Table], model: History, table: str = "T") -> None:
    current, history = found[f"{table}Current"], found[f"{table}History"]
    assert_rows(rows_of(history), ((*it.row, it.start, it.end) for it in model.all()), f"{table}History")
    assert_rows(rows_of(current), model.current(), f"{table}Current")
    if model.types:
        for view, types in (current, model.types), (history, model.types | {"startdate": INSTANT, "enddate": INSTANT}):
            own = [(column.name, column.type) for column in view.schema]
            assert own == list(types.items()), f"{table} has the columns {own}, and should have {types}"


class Staged:
    """The table T. Each step is printed, and so shown if the test fails."""

    def __init__(
        self, rawflow: Rawflow, rng: Random, key: list[str], stage: str = "stage", limits: list[str] | None = None
    ) -> None:
        self.rawflow, self.rng, self.stage, self.fixed_limits = rawflow, rng, stage, limits
        self.model = History(key)
        self.log: list[list[Any]] = []
        self.undoable: list[tuple[History, list[Any]]] = []
        """The model before each load, and the load's line in the log."""

    def limits(self) -> list[str]:
        return any_limits(self.rng) if self.fixed_limits is None else self.fixed_limits

    def call(self, *args: str, status: int = 0) -> str:
        print(*(args := (*args, *self.limits())))
        return self.rawflow.call(*args, status=status)

    def command(self, name: str, *args: str, status: int = 0) -> str:
        return self.call("stage", name, self.stage, "T", *args, status=status)

    def report(self, name: str, *args: str) -> pa.Table:
        self.command(name, *args, "--output=report.arrow")
        return self.rawflow.read("report.arrow")

    def job(self, load: Load, name: str = "load") -> str:
        """Writes a job that makes the load, and its input."""
        options: dict[str, Any] = {
            "key": self.model.key,
            "as_of": spelt(load.time),
            "load": not load.is_full and "incremental",
            "untracked": load.untracked,
            "ignore": load.ignore,
            "sequence_by": load.is_dated and "at",
            "deleted_when": load.has_deletes and "op = 'D'",
            "max_deletes": load.is_full and not load.is_guarded and "100%",
            "missing_columns": load.fills_nulls and "null_fill",
        }
        options = {option: value for option, value in options.items() if value}
        print(len(load.rows), "rows of", *(f"{column.name}:{column.type}" for column in load.rows.schema), options)
        self.rawflow.write(f"{name}.arrow", tables.encoded(self.rng, load.rows), tables.batch_rows(self.rng))
        sink = persist(self.stage, table="T", **options)
        return self.rawflow.job_of({"t": raw(f"{name}.arrow")}, {"history": sink}, f"{name}.yaml")

    def note(self, operation: str, rows: int | None = None) -> None:
        self.log.append([len(self.log), operation, None, rows, None, None, None, None])

    def expect(self, load: Load) -> None:
        """Makes a load in the model alone."""
        before, self.model = self.model, self.model.loaded(load)
        if self.model is not before:
            counts = [self.model.counts[kind] for kind in ["inserted", "changed", "deleted"]]
            operation = "full load" if load.is_full else "incremental load"
            self.log.append([len(self.log), operation, load.time, len(load.rows), *counts, False])
            self.undoable.append((before, self.log[-1]))

    def load(self, load: Load) -> bool:
        """False if it is refused, as it then must be."""
        job = self.job(load)
        try:
            self.expect(load)
        except Refused as refusal:
            said = self.call("run", job, status=1)
            assert str(refusal) in said and "bug" not in said, f"{refusal}: {said}"
            return False
        self.call("run", job)
        return True

    def undo(self) -> None:
        self.command("undo", status=0 if self.undoable else 1)
        if self.undoable:
            self.model, line = self.undoable.pop()
            line[-1] = True
            self.note("undo")

    def compact(self) -> None:
        if "already" not in self.command("compact"):
            self.note("compact")

    def purge(self, sql: str, condition: Callable[[Version], bool]) -> None:
        self.command("purge", "--where", sql)
        self.note("purge", sum(map(condition, self.model.all())))
        self.model, self.undoable = self.model.purged(condition), []

    def check_views(self) -> None:
        assert_views(views(self.rawflow, self.stage, *self.limits()), self.model)

    def check_log(self) -> None:
        found = rows_of(self.report("log").drop_columns("committed"))
        assert_rows(found, map(tuple, self.log), "the log")

    def check_last_diff(self) -> None:
        if self.model.sides:
            assert_rows(rows_of(self.report("diff")), self.model.diff(*self.model.sides), "the diff")

    def check_diff(self, start: int | None, end: int | None) -> None:
        bounds = [f"--{name}={spelt(time)}" for name, time in [("from", start), ("to", end)] if time]
        before, after = self.model.at(start or 0), self.model.at(end) if end else self.model.current()
        assert_rows(rows_of(self.report("diff", *bounds)), self.model.diff(before, after), "the diff")

    def check(self) -> None:
        self.check_views()
        self.check_log()
        self.check_last_diff()
        assert not self.rawflow.litter(), self.rawflow.litter()
