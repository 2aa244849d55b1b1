"""Random sequences of loads leave the history that a simple model has."""

from dataclasses import replace
from decimal import Decimal
from random import Random
from typing import Any

import pyarrow as pa
import pytest

import tables
from driver import Rawflow, any_limits, raw
from history_model import WIDENINGS, History, Load, as_key, rows_of
from reference import assert_same
from staging import DAY, INSTANT, Staged, assert_rows, assert_views, day, persist, spelt, views
from tables import between

HOUR = DAY // 24

TYPES = tables.KEYS | {
    "seconds_of_day": (pa.time32("s"), between(0, 86_399)),
    "milliseconds_of_day": (pa.time32("ms"), between(0, 86_399_999)),
    "nanoseconds_of_day": (pa.time64("ns"), between(0, DAY - 1)),
    "long_date": (pa.date64(), lambda rng: rng.randint(-700_000, 2_900_000) * 86_400_000),
    "seconds": (pa.timestamp("s"), between(-(2**35), 2**35)),
    "local_milliseconds": (pa.timestamp("ms", "+05:30"), between(-(2**45), 2**45)),
    "local_nanoseconds": (pa.timestamp("ns", "Europe/Paris"), between(-(2**63), 2**63 - 1)),
    "long_duration": (pa.duration("s"), between(-(2**63), 2**63 - 1)),
    "duration": (pa.duration("ns"), between(-(2**63), 2**63 - 1)),
    "fixed_binary": (pa.binary(3), lambda rng: bytes(rng.choices(b"\0\xff", k=3))),
}


def pool(rng: Random, kind: str, size: int) -> pa.Array:
    data_type, draw = TYPES[kind]
    return pa.array([None, *(draw(rng) for _ in range(size))], data_type)


def fine_values(rng: Random, data_type: pa.DataType) -> pa.Array:
    """Values of a type in WIDENINGS, which mostly do not fit the one before it."""

    def draw() -> Any:
        if pa.types.is_decimal(data_type):
            return Decimal(f"{rng.randrange(1 - 10**data_type.precision, 10**data_type.precision)}e-{data_type.scale}")
        if pa.types.is_floating(data_type):
            return tables.double(rng)
        if pa.types.is_temporal(data_type):
            return rng.randrange(-30_000, 30_000)
        return rng.getrandbits(data_type.bit_width - 1)

    return pa.array([draw() for _ in range(3)], data_type)


def without_repeats(rows: pa.Table, key: list[str]) -> pa.Table:
    places = {as_key(values): place for place, values in enumerate(rows_of(rows, key))}
    return rows.take(pa.array(places.values(), pa.int64())) if key else rows


class Source:
    """A small table that drifts. A row has a place in each column's pool, where the first value is null."""

    def __init__(self, rng: Random, key_kinds: list[str]) -> None:
        self.rng = rng
        self.key = [f"k{number}" for number in range(len(key_kinds))]
        self.pools = {"n": pa.array([None, 1, 2, 3])}
        self.widenings: dict[str, list[pa.DataType]] = {}
        self.absent: set[str] = set()
        for name, kind in zip(self.key, key_kinds, strict=True):
            self.add_column(name, kind, 30 if len(key_kinds) == 1 else 5)
        self.add_column("growing", "widening", 2)
        self.untracked: tuple[str, ...] = ()
        self.rows = [self.new_row() for _ in range(rng.choice([3, 60, 60]))]
        self.gone: list[dict[str, int]] = []

    def add_column(self, name: str, kind: str, size: int) -> None:
        if kind == "widening":
            first, *self.widenings[name] = self.rng.choice(WIDENINGS)
            self.pools[name] = pa.concat_arrays([pa.nulls(1, first), fine_values(self.rng, first)])
        else:
            self.pools[name] = pool(self.rng, kind, size)

    def new_row(self) -> dict[str, int]:
        return {name: self.rng.randrange(len(values)) for name, values in self.pools.items()}

    def change_columns(self) -> None:
        rng, others = self.rng, [name for name in self.pools if name not in ["n", *self.key]]
        if rng.random() < 0.2:
            self.add_column(f"c{len(self.pools)}", rng.choice(list(TYPES)), 2)
        if rng.random() < 0.15:
            self.absent ^= {rng.choice(others)}
        for name, types in self.widenings.items():
            if types and rng.random() < 0.2:
                self.pools[name] = pa.concat_arrays([self.pools[name].cast(types[0]), fine_values(rng, types.pop(0))])

    def drift(self) -> None:
        self.change_columns()
        rng, rate = self.rng, self.rng.choice([0, 0.1, 0.3, 0.3, 0.9])
        for row in self.rows:
            if rng.random() < rate:
                name = rng.choice([name for name in self.pools if name not in self.key])
                row[name] = self.new_row()[name]
        rows, self.rows, self.gone = self.rows + self.gone, [], []
        for row in [*rows, *(self.new_row() for _ in range(int(10 * rate)))]:
            (self.gone if rng.random() < rate * 0.7 else self.rows).append(row)

    def table(self, rows: list[dict[str, int]]) -> pa.Table:
        """With the rows and the columns in any order."""
        rows = self.rng.sample(rows, len(rows))
        names = [name for name in self.rng.sample(list(self.pools), len(self.pools)) if name not in self.absent]
        places = {name: pa.array([row.get(name, 0) for row in rows], pa.int64()) for name in names}
        return pa.table({name: self.pools[name].take(places[name]) for name in names})

    def load(self, rows: pa.Table, time: int, **options: Any) -> Load:
        untracked = tuple(name for name in self.untracked if name not in self.absent)
        return Load(rows, time, untracked=untracked, **options)

    def snapshot(self, time: int) -> Load:
        """Now and then it is empty, or has a row twice."""
        self.drift()
        rows = without_repeats(self.table(self.rows), self.key)
        rows = self.rng.choices([rows, rows[:0], pa.concat_tables([rows, rows[:1]])], [20, 1, 1])[0]
        return self.load(rows, time, is_guarded=self.rng.random() < 0.3)

    def increment(self, time: int) -> Load:
        whole = self.snapshot(time)
        rows = whole.rows[: self.rng.choice([1, 5, 100])]
        if self.key and self.rng.random() < 0.3:
            return replace(whole, rows=self.with_ops(rows), is_full=False, has_deletes=True, ignore=("op",))
        return replace(whole, rows=rows, is_full=False)

    def with_ops(self, rows: pa.Table) -> pa.Table:
        return rows.append_column("op", pa.array(self.rng.choices(["D", "U", "U", None], k=len(rows)), pa.string()))

    def feed(self, time: int) -> Load:
        """Changes of the day up to `time`. Some may be at the time of the last ones before, or earlier still."""
        self.drift()
        rng, known = self.rng, self.rows + self.gone
        changes = [row | {"n": rng.randrange(4)} for row in rng.choices(known, k=rng.choice([1, 8, 80]))]
        hours = rng.choice([[0, 1, 2, 12], [0, 1, 2, 12], [0, 12, 24], [0, 36]])
        times = pa.array([(time - rng.choice(hours) * HOUR) // 1000 for _ in changes], INSTANT)
        rows = self.with_ops(self.table(changes)).append_column("at", times)
        if rng.random() < 0.9:
            rows = without_repeats(rows, [*self.key, "at"])
        rows = pa.concat_tables([rows, rows[: rng.randrange(3)]])
        return self.load(rows, time, is_full=False, is_dated=True, has_deletes=True, ignore=("op", "at"))


def any_source(rng: Random, shape: str) -> Source:
    kinds = [*TYPES, *["widening"] * 8, *["short_text", "long_text", "double", "float"] * 3]
    source = Source(rng, rng.choices(kinds, k={"no_key": 0, "key": 1, "composite": rng.randint(2, 3)}[shape]))
    if source.key and rng.random() < 0.6:
        source.add_column("seen", "int8", 9)
        source.untracked = ("seen",)
    return source


def purge_something(staged: Staged, rng: Random, time: int) -> None:
    place, value = list(staged.model.types).index("n"), rng.randint(1, 4)
    match rng.randrange(3):
        case 0:
            staged.purge(f"n = {value}", lambda version: version.row[place] == value)
        case 1:
            staged.purge(f"startdate = '{spelt(time)}'", lambda version: version.start == time)
        case _:
            staged.purge(f"enddate <= '{spelt(time)}'", lambda version: bool(version.end and version.end <= time))


MIXES = {
    "snapshots": {"full": 3, "late": 6},
    "increments": {"full": 2, "late": 1, "incremental": 4, "late increment": 2, "retrack": 1},
    "feeds": {"full": 1, "incremental": 1, "feed": 6, "again": 2},
}


@pytest.mark.parametrize(
    ("shape", "mix"),
    [(shape, mix) for shape in ["key", "composite", "no_key"] for mix in MIXES if (shape, mix) != ("no_key", "feeds")],
)
def test_any_sequence(rawflow: Rawflow, rng: Random, shape: str, mix: str) -> None:
    source = any_source(rng, shape)
    staged, today, loads = Staged(rawflow, rng, source.key), 100, list[Load]()
    weights = {"again": 1, "undo": 1.5, "compact": 0.7, "purge": 0.7} | MIXES[mix]
    steps = rng.choices(list(weights), list(weights.values()), k=10)

    def load(load: Load) -> None:
        if staged.load(load):
            loads.append(load)

    while not loads:
        load(source.snapshot(day(today)))
    for step in steps:
        today += 1
        earlier = day(rng.randint(95, today)) - rng.randint(1, 23) * HOUR
        match step:
            case "full":
                load(replace(source.snapshot(day(today)), fills_nulls=rng.random() < 0.7))
            case "late":
                load(source.snapshot(earlier))
            case "incremental" | "late increment":
                load(source.increment(day(today) - (0 if step == "incremental" else rng.choice([24, 36]) * HOUR)))
            case "feed":
                load(source.feed(day(today)))
            case "retrack":
                source.untracked = tuple(name for name in ["n", "growing"] if source.key and rng.random() < 0.5)
                load(source.increment(day(today)))
            case "again":
                again = rng.choice(loads)
                load(replace(again, time=rng.choice([again.time, day(today)]), fills_nulls=True))
            case "undo":
                staged.undo()
            case "compact":
                staged.compact()
            case "purge" if staged.model.types:
                purge_something(staged, rng, rng.choice(loads).time)
        staged.check_views()
        if rng.random() < 0.2:
            staged.check_last_diff()
    staged.check_log()
    if staged.model.types:
        start, end = (rng.choice(loads).time - rng.choice([0, 0, 1000]) for _ in range(2))
        staged.check_diff(*rng.choice([(start, end), (start, end), (start, None), (None, end)]))
    assert not rawflow.litter()


@pytest.mark.parametrize("shape", ["composite", "no_key"])
def test_the_order_of_arrival_makes_no_difference(rawflow: Rawflow, rng: Random, shape: str) -> None:
    source = any_source(rng, shape)
    loads = [source.snapshot(day(number)) for number in range(1, 7)]
    loads = [Load(without_repeats(load.rows, source.key), load.time) for load in loads]
    staged, in_order = Staged(rawflow, rng, source.key), History(source.key)
    for load, arriving in zip(loads, rng.sample(loads, len(loads)), strict=True):
        in_order = in_order.loaded(load)
        staged.call("run", staged.job(arriving))
    # Only the order of the columns depends on which load came first.
    found, names = views(rawflow), list(in_order.types)
    found["TCurrent"] = found["TCurrent"].select(names)
    found["THistory"] = found["THistory"].select([*names, "startdate", "enddate"])
    assert_views(found, in_order)


def test_every_type_as_a_value(rawflow: Rawflow, rng: Random) -> None:
    pools = {kind: pool(rng, kind, 40) for kind in TYPES}
    first, other = (tables.table(rng, pools, 10 * len(pools)) for _ in range(2))
    staged = Staged(rawflow, rng, ["id"])
    staged.load(Load(first, day(1)))
    assert_same(views(rawflow)["TCurrent"].sort_by("id"), first)

    # Each row differs in one column at most, so a digest must see each column.
    second = first
    for place, kind in enumerate(pools):
        parts = [first[: place * 10], other[place * 10 : place * 10 + 9], first[place * 10 + 9 :]]
        second = second.set_column(place, kind, pa.concat_tables(parts)[kind])
    staged.load(Load(second, day(3)))
    staged.check_last_diff()
    staged.load(Load(other[5:], day(2)))
    staged.compact()
    staged.check_views()


def test_every_type_as_a_key(rawflow: Rawflow, rng: Random) -> None:
    pools, models = {kind: pool(rng, kind, 30) for kind in TYPES}, {kind: History(["k"]) for kind in TYPES}
    for time in day(1), day(3), day(2):
        for kind, keys in pools.items():
            rows = pa.table({"k": tables.column(rng, keys, 40), "n": rng.choices([1, 2], k=40)})
            rawflow.write(f"{kind}.arrow", tables.encoded(rng, rows := without_repeats(rows, ["k"])))
            models[kind] = models[kind].loaded(Load(rows, time))
        sink = persist(source=list(pools), key=["k"], as_of=spelt(time), max_deletes="100%")
        job = rawflow.job_of({kind: raw(f"{kind}.arrow") for kind in pools}, {"history": sink})
        rawflow.call("run", job, *any_limits(rng))
    found = views(rawflow)
    for kind, model in models.items():
        assert_views(found, model, kind)


def test_values_that_run_together_are_told_apart(rawflow: Rawflow, rng: Random) -> None:
    pairs = [("ab", ""), ("a", "b"), ("", "ab"), ("ab", None), (None, "ab"), ("", None), (None, ""), (None, None)]
    rows = pa.table(list(zip(*pairs, strict=True)), names=["a", "b"])
    staged = Staged(rawflow, rng, [])
    staged.load(Load(rows[:1], day(1)))
    staged.load(Load(pa.concat_tables([rows[1:], rows[1:]]), day(2)))
    staged.load(Load(rows, day(3)))
    staged.check()


@pytest.mark.parametrize("key", [["k"], []], ids=["key", "no_key"])
def test_the_two_zeros_and_all_nans_are_one_key(rawflow: Rawflow, rng: Random, key: list[str]) -> None:
    staged = Staged(rawflow, rng, key)
    staged.load(Load(pa.table({"k": [0.0, float("nan")]}), day(1)))
    staged.load(Load(pa.table({"k": [-0.0, -float("nan")]}), day(2)))
    staged.check_last_diff()
    staged.load(Load(pa.table({"k": [0.0, -float("nan")], "n": [1, 1]}), day(3)))
    staged.check()


def test_a_late_load_keeps_the_versions_of_a_column_that_was_tracked(rawflow: Rawflow, rng: Random) -> None:
    loads = [Load(pa.table({"k": [1], "n": [number]}), day(number)) for number in [2, 3]]
    loads.append(Load(pa.table({"k": [1], "n": [3]}), day(4), untracked=("n",)))
    staged = Staged(rawflow, rng, ["k"])
    for load in loads:
        staged.load(load)
    staged.call("run", staged.job(Load(pa.table({"k": [2], "n": [0]}), day(1), untracked=("n",))))
    expected = [(2, 0, day(1), day(2)), (1, 2, day(2), day(3)), (1, 3, day(3), None)]
    assert_rows(rows_of(views(rawflow)["THistory"]), expected, "THistory")


def test_columns_may_have_the_names_that_a_diff_uses(rawflow: Rawflow, rng: Random) -> None:
    names = ["id", "closed", "closer", "copy", "digest", "is_new", "other", "c0", "t", "timeline", 'a "b".c']
    staged = Staged(rawflow, rng, ["id"])
    for number in 1, 2:
        staged.load(Load(pa.table({name: [0 if name == "id" else number, number + 1] for name in names}), day(number)))
    staged.check_diff(day(1), day(2))
    staged.check()


@pytest.mark.parametrize("op", ["U", "D"])
def test_a_change_that_changes_nothing_keeps_an_older_one_out(rawflow: Rawflow, rng: Random, op: str) -> None:
    def feed(op: str, value: int, number: int) -> Load:
        rows = pa.table({"k": [1], "n": [value], "op": [op], "at": pa.array([day(number) // 1000], INSTANT)})
        return Load(rows, day(9), is_full=False, is_dated=True, has_deletes=True, ignore=("op", "at"))

    staged = Staged(rawflow, rng, ["k"])
    assert staged.load(feed(op, 1, 1)) and staged.load(feed(op, 1, 5))
    staged.compact()
    assert not staged.load(feed("U", 2, 3))
    assert staged.load(feed("U", 2, 6))
    staged.check()
