"""What docs/staging.md says that a history holds, worked out one key at a time."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

Row = tuple[Any, ...]

# Each type holds all the values of those before it.
WIDENINGS = [
    [pa.uint8(), pa.int64(), pa.decimal128(21, 2), pa.decimal128(30, 4)],
    [pa.decimal128(12, 2), pa.decimal128(18, 2), pa.decimal128(19, 2), pa.decimal128(38, 10)],
    [pa.date32(), pa.timestamp("ms"), pa.timestamp("us"), pa.timestamp("ns")],
    [pa.int32(), pa.int64()],
    [pa.float32(), pa.float64()],
]

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other:
        return one
    types = next(types for types in WIDENINGS if one in types and other in types)
    return max(one, other, key=types.index)


def plain(values: pa.ChunkedArray) -> list[Any]:
    """Values that stay equal when their type widens. Times are nanoseconds, and floats are text with one NaN."""
    kind = values.type
    if pa.types.is_floating(kind):
        return [None if value is None else value.hex() for value in values.to_pylist()]
    if pa.types.is_temporal(kind):
        unit = 86_400 * 10**9 if kind == pa.date32() else NANOSECONDS[getattr(kind, "unit", "ms")]
        numbers = values.combine_chunks().view(pa.type_for_alias(f"int{kind.bit_width}")).to_pylist()
        return [None if number is None else number * unit for number in numbers]
    return list(values.to_pylist())


def rows_of(table: pa.Table, names: Iterable[str] | None = None) -> list[Row]:
    """A column that the table lacks is null."""
    names, nulls = table.column_names if names is None else names, [None] * len(table)
    return list(zip(*(plain(table[name]) if name in table.column_names else nulls for name in names), strict=True))


def as_key(values: Iterable[Any]) -> Row:
    """The two zeros are one key, though they are two values."""
    return tuple("0x0.0p+0" if value == "-0x0.0p+0" else value for value in values)


class Refused(Exception):
    """With a part of the message."""


class Version(NamedTuple):
    row: Row
    start: int
    end: int | None = None
    was_deleted: bool = False
    """Whether it ended without another in its place."""

    def holds_at(self, time: int) -> bool:
        return self.start <= time and (self.end is None or time < self.end)


@dataclass(frozen=True)
class Load:
    """In a change feed, the column `at` dates each row, and an `op` of D deletes."""

    rows: pa.Table
    time: int
    is_full: bool = True
    untracked: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    is_dated: bool = False
    has_deletes: bool = False
    is_guarded: bool = False
    fills_nulls: bool = True


@dataclass
class History:
    key: list[str]
    types: dict[str, pa.DataType] = field(default_factory=dict)
    untracked: tuple[str, ...] = ()
    versions: dict[Row, list[Version]] = field(default_factory=dict)
    full_times: tuple[int, ...] = ()
    incremental_times: tuple[int, ...] = ()
    heard: dict[Row, int] = field(default_factory=dict)
    """The time of each key's latest change in a feed, even if that changed nothing. A purge forgets it."""
    counts: Counter[str] = field(default_factory=Counter)
    """Of the last load, as is `sides`."""
    sides: tuple[list[Row], list[Row]] | None = None
    """The rows before it and after it, unless a purge has come since."""

    def __post_init__(self) -> None:
        self.key_places = [list(self.types).index(name) for name in self.key if name in self.types]
        self.tracked_places = [place for place, name in enumerate(self.types) if name not in self.untracked]

    def identity(self, row: Row) -> Row:
        return as_key(row[place] for place in self.key_places) if self.key else row

    def are_alike(self, one: Row, other: Row) -> bool:
        return one == other or all(one[place] == other[place] for place in self.tracked_places)

    def grouped(self, rows: Iterable[Row]) -> dict[Row, list[Row]]:
        groups = defaultdict(list)
        for row in rows:
            groups[self.identity(row)].append(row)
        return groups

    def all(self) -> list[Version]:
        return [version for versions in self.versions.values() for version in versions]

    def current(self) -> list[Row]:
        return [version.row for version in self.all() if version.end is None]

    def at(self, time: int) -> list[Row]:
        return [version.row for version in self.all() if version.holds_at(time)]

    def diff(self, before: list[Row], after: list[Row]) -> list[Row]:
        """Each row has its kind of change first."""
        olds, news = self.grouped(before), self.grouped(after)
        changes = []
        for identity in {*olds, *news}:
            old, new = olds[identity], news[identity]
            if old and new and not self.are_alike(old[0], new[0]):
                changes += [("before", *old[0]), ("after", *new[0])]
            changes += [("deleted", *row) for row in old[len(new) :]] + [("inserted", *row) for row in new[len(old) :]]
        return changes

    def near(self, identity: Row, time: int) -> range:
        """The places of the versions that start or end at this time or hold at it, and of the next one."""
        versions = self.versions.setdefault(identity, [])
        if not self.key:
            return range(len(versions))
        first, last = (find(versions, time, key=lambda version: version.start) for find in (bisect_left, bisect_right))
        return range(len(versions))[max(first - 1, 0) : last + 1]

    def settle(self, identity: Row, time: int, rows: list[Row], keeps_copies: bool = False, anew: bool = False) -> bool:
        """Puts these rows in force, and says whether they were not. Of equal rows, the last to come goes first."""
        near, versions = self.near(identity, time), self.versions[identity]
        live = [place for place in near if versions[place].holds_at(time)]
        is_same = live and rows and not anew and self.are_alike(versions[live[0]].row, rows[0])
        kept = min(len(live), len(rows)) if is_same else 0
        closed, opened = [] if keeps_copies else live[kept:], rows[kept:]
        if not closed and not opened:
            return False
        if any((versions[place].end or versions[place].start) > time for place in near):
            raise Refused("comes late")
        for place in closed:
            versions[place] = versions[place]._replace(end=time, was_deleted=not opened)
        versions += [Version(row, time) for row in opened]
        self.counts["changed" if closed and opened else "deleted" if closed else "inserted"] += len(closed or opened)
        return True

    def take_snapshot(self, time: int, rows: list[Row], anew: Container[Row] = ()) -> set[Row]:
        """Returns the identities that it changed."""
        groups = self.grouped(rows)
        return {it for it in {*self.versions, *groups} if self.settle(it, time, groups[it], anew=it in anew)}

    def take_full_load(self, load: Load, rows: list[Row]) -> None:
        """Goes back to the load's time, and then takes the later snapshots again."""
        later = {time: self.at(time) for time in sorted(self.full_times) if time > load.time}
        # These stay versions of their own, even if what tells them from the one before is no longer tracked.
        starts = {time: {self.identity(it.row) for it in self.all() if it.start == time and self.key} for time in later}
        for versions in self.versions.values() if later else ():
            versions[:] = [
                Version(version.row, version.start) if version.holds_at(load.time) else version
                for version in versions
                if version.start <= load.time
            ]
        before = self.current()
        changed = self.take_snapshot(load.time, rows)
        counts, self.sides = self.counts.copy(), (before, self.current())
        for time, snapshot in later.items():
            self.take_snapshot(time, snapshot, starts[time] - changed)
            changed.clear()
        self.counts, self.full_times = counts, (*self.full_times, load.time)

    def has_had(self, identity: Row, time: int, rows: list[Row]) -> bool:
        near = [self.versions[identity][place] for place in self.near(identity, time)]
        if rows:
            return any(version.start == time and self.are_alike(version.row, rows[0]) for version in near)
        return any(version.end == time and version.was_deleted for version in near)

    def take_changes(self, load: Load, rows: list[Row]) -> None:
        before = self.current()
        times = plain(load.rows["at"]) if load.is_dated else [load.time] * len(rows)
        ops = plain(load.rows["op"]) if load.has_deletes else [None] * len(rows)
        changes: dict[tuple[int, Row], list[Row]] = {}
        for row, time, op in zip(rows, times, ops, strict=True):
            given = [] if op == "D" else [row]
            known = changes.setdefault((time, self.identity(row)), given)
            if not self.key and known is not given:
                known.append(row)
            elif self.key and (len(known) != len(given) or (given and not self.are_alike(known[0], row))):
                raise Refused
        earliest = max(self.full_times if load.is_dated else self.incremental_times, default=0)
        for (time, identity), given in sorted(changes.items(), key=lambda change: change[0][0]):
            if load.is_dated and self.has_had(identity, time, given):
                continue
            heard = self.heard.get(identity, 0)
            if self.settle(identity, time, given, keeps_copies=not self.key) and time < max(earliest, heard):
                raise Refused("comes late")
            if load.is_dated:
                self.heard[identity] = max(time, heard)
        self.sides, self.incremental_times = (before, self.current()), (*self.incremental_times, load.time)

    def fitted(self, load: Load) -> "History":
        """A copy with the load's columns."""
        given = {column.name: column.type for column in load.rows.schema if column.name not in load.ignore}
        absent = self.types.keys() - given
        if absent and not load.fills_nulls:
            raise Refused("lack the column")
        types = self.types | {name: wider(self.types.get(name, kind), kind) for name, kind in given.items()}
        nulls = (None,) * (len(types) - len(self.types))
        versions = {
            identity if self.key else identity + nulls: [Version(it.row + nulls, *it[1:]) for it in own]
            for identity, own in self.versions.items()
        }
        untracked = (*load.untracked, *absent.intersection(self.untracked))
        return replace(
            self, types=types, untracked=untracked, versions=versions, heard=dict(self.heard), counts=Counter()
        )

    def loaded(self, load: Load) -> "History":
        """Returns this very history if it has the load already."""
        is_repeat = load.is_full and load.time in self.full_times
        others = self.incremental_times if load.is_full else self.full_times
        if not is_repeat and not load.is_dated and any(time > load.time for time in others):
            raise Refused("behind")
        new = self.fitted(load)
        rows = rows_of(load.rows, new.types)
        if self.key and not load.is_dated and len(new.grouped(rows)) < len(rows):
            raise Refused
        if is_repeat:
            if new.diff(new.at(load.time), rows):
                raise Refused("with other data")
            return self
        if not load.is_full:
            new.take_changes(load, rows)
            return new
        before = len(new.at(load.time))
        new.take_full_load(load, rows)
        deleted = new.counts["deleted"]
        if load.is_guarded and deleted and (not rows or (before >= 20 and deleted > before / 2)):
            raise Refused(f"would close {deleted} of the {before} ")
        return new

    def purged(self, condition: Callable[[Version], bool]) -> "History":
        versions = {
            identity: [
                version._replace(was_deleted=True) if following and condition(following) else version
                for version, following in zip_longest(own, own[1:])
                if not condition(version)
            ]
            for identity, own in self.versions.items()
        }
        return replace(self, versions=versions, heard={}, sides=None)
