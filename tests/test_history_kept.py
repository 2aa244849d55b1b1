"""A table of format version 1 still opens, and its rows still have the digests that they were stored with."""

import shutil
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

from driver import Rawflow
from history_model import Load, rows_of
from staging import Staged, day, views

KEPT = Path(__file__).parent.parent / "testdata" / "stage_version_1"

# A column for each way in which a digest takes a value.
COLUMNS = {
    "id": pa.int32(),
    "name": pa.string(),
    "opens": pa.time64("us"),
    "price": pa.decimal128(12, 2),
    "stock": pa.decimal128(30, 0),
    "score": pa.float64(),
    "active": pa.bool_(),
    "seen": pa.date32(),
    "code": pa.binary(),
}
ANN = (1, "Ann", time(9, 30), Decimal("19.90"), Decimal(10**25), float("nan"), True)
BO = (2, "Bø", time(23, 59, 59, 999_999), Decimal("-0.01"), Decimal(-1), -0.0, False)
NOBODY = (None, "", None, None, None, None, None)


def snapshot(number: int, *rows: tuple[object, ...]) -> Load:
    columns = zip(COLUMNS.items(), zip(*rows, strict=True), strict=False)
    table = pa.table({name: pa.array(values, kind) for (name, kind), values in columns})
    return Load(table, day(number), untracked=("seen",))


# The loads that wrote it.
LOADS = [
    snapshot(1, (*ANN, date(2020, 1, 1)), (*BO, date(2020, 1, 1)), (3, "Cy", *NOBODY[2:], None)),
    snapshot(2, (*ANN, date(2020, 1, 2)), (*BO, date(2020, 1, 2)), (*NOBODY, date(2020, 1, 2))),
    snapshot(3, (*ANN, date(2020, 1, 3), b"\0\xff"), (*BO, date(2020, 1, 3), None), (*NOBODY, None, None)),
]


@pytest.fixture
def staged(rawflow: Rawflow, rng: Random) -> Staged:
    shutil.copytree(KEPT, rawflow.folder / "stage")
    staged = Staged(rawflow, rng, ["id"])
    for load in LOADS:
        staged.expect(load)
    return staged


def test_it_opens(rawflow: Rawflow, rng: Random, staged: Staged) -> None:
    history = views(rawflow)["THistory"].sort_by([("name", "ascending"), ("startdate", "ascending")])
    assert rows_of(history, ["name", "seen", "code", "startdate", "enddate"]) == [
        ("", day(2), None, day(2), None),
        ("Ann", day(1), None, day(1), day(3)),
        ("Ann", day(3), b"\0\xff", day(3), None),
        ("Bø", day(1), None, day(1), None),
        ("Cy", None, None, day(1), day(2)),
    ]
    staged.check()


def test_its_last_snapshot_adds_no_version(rng: Random, staged: Staged) -> None:
    assert staged.load(Load(LOADS[-1].rows, day(4), untracked=("seen",)))
    assert not staged.model.counts
    staged.check()


def test_its_last_load_can_be_undone(rng: Random, staged: Staged) -> None:
    staged.undo()
    staged.check()
