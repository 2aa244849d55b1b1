"""What docs/records.md says that a layout writes and reads, worked out a line at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from driver import Node

Row = dict[str, Any]

CODECS = {"utf-8": "utf-8", "windows-1252": "cp1252", "shift_jis": "cp932", "utf-16le": "utf-16-le"}
SCALES = {"int": 0, "money": 2, "mean": 6}


@dataclass(frozen=True)
class Key:
    column: str
    kind: str
    descending: bool = False
    nulls_first: bool = False

    def spelt(self) -> Node:
        direction, nulls = "desc" if self.descending else "asc", "first" if self.nulls_first else "last"
        compare = ["ignore_case"] if self.kind == "word" else []
        return {"column": self.column, "direction": direction, "nulls": nulls, "compare": compare}

    def of(self, row: Row) -> Any:
        value = row[self.column]
        return value.lower() if value and self.kind == "word" else value


def ordered(rows: list[Row], keys: list[Key]) -> list[Row]:
    for key in reversed(keys):
        nulls = [row for row in rows if row[key.column] is None]
        others = sorted((row for row in rows if row[key.column] is not None), key=key.of, reverse=key.descending)
        rows = nulls + others if key.nulls_first else others + nulls
    return rows


@dataclass(eq=False)
class Field:
    name: str
    kind: str
    options: Node
    compute: Callable[["Line"], Any]

    @property
    def is_total(self) -> bool:
        return "total" in self.options

    @property
    def is_constant(self) -> bool:
        return "text" in self.options

    @cached_property
    def padding(self) -> tuple[str, str]:
        is_number = self.kind in SCALES
        align = self.options.get("align", "right" if is_number else "left")
        return align, self.options.get("pad", "0" if is_number and align == "right" else " ")


@dataclass(eq=False)
class Record:
    """The file is one too, without a parent or fields."""

    name: str
    parent: "Record | None" = None
    table: str | None = None
    children: list["Record"] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    key: list[Key] = field(default_factory=list)
    links: list[Key] = field(default_factory=list)
    drops_orphans: bool = False
    # The kind of each column.
    columns: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @property
    def scope(self) -> "Record":
        return self.parent if self.parent and not self.table else self

    @property
    def tables(self) -> list["Record"]:
        return [child for child in self.children if child.table]

    def lineage(self) -> list["Record"]:
        return [self, *(self.parent.lineage() if self.parent else [])]

    def family(self) -> list["Record"]:
        below = [member for child in self.children for member in child.family()]
        return [self, *below] if self.parent else below

    def spelt(self) -> Node:
        options = {
            "name": self.name if self.name != self.table else None,
            "table": self.table,
            "key": [key.spelt() for key in self.key],
            "parent": [link.column for link in self.links],
            "orphans": "drop" if self.drops_orphans else None,
            "fields": [own.options for own in self.fields],
            "children": [child.spelt() for child in self.children],
        }
        return {name: value for name, value in options.items() if value}


@dataclass(eq=False, slots=True)
class Line:
    record: Record
    parent: "Line | None"
    row: Row
    number: int
    children: dict[Record, list["Line"]] = field(default_factory=dict)
    values: Row = field(default_factory=dict)

    def above(self, record: Record) -> "Line":
        line = self
        while line.record is not record:
            assert line.parent
            line = line.parent
        return line

    def under(self, record: Record) -> list["Line"]:
        if record is self.record:
            return [self]
        assert record.parent
        return [line for parent in self.under(record.parent) for line in parent.children[record]]

    def lines(self) -> Iterator["Line"]:
        if self.parent:
            yield self
        for lines in self.children.values():
            for line in lines:
                yield from line.lines()

    def compute(self, totals: bool) -> None:
        self.values |= {own.name: own.compute(self) for own in self.record.fields if own.is_total == totals}

    def add_up(self) -> None:
        for record in sorted(self.children, key=lambda record: not record.table):
            for line in self.children[record]:
                line.add_up()
        self.compute(totals=True)

    def has_wrong_total(self) -> bool:
        return any(own.is_total and own.compute(self) != self.values[own.name] for own in self.record.fields)


class Forest:
    """Finds each row's children."""

    def __init__(self, file: Record) -> None:
        self.by_parent: dict[Record, dict[tuple[Any, ...], list[Row]]] = {}
        for record in file.family():
            self.by_parent[record] = defaultdict(list)
            for row in ordered(record.rows, record.key):
                links = tuple(link.of(row) for link in record.links)
                if None not in links:
                    self.by_parent[record][links].append(row)

    def rows(self, record: Record, keys: tuple[Any, ...]) -> list[Row]:
        return self.by_parent[record].get(keys[len(keys) - len(record.links) :], [])

    def group(self, record: Record, parent: Line, row: Row, number: int, keys: tuple[Any, ...] = ()) -> Line:
        line = Line(record, parent, row, number)
        line.compute(totals=False)
        keys += tuple(key.of(row) for key in record.key)
        for child in record.children:
            rows = enumerate(self.rows(child, keys), 1) if child.table else [(number, {})]
            line.children[child] = [self.group(child, line, own, place, keys) for place, own in rows]
        return line

    def series(self, file: Record, path: Row) -> list[Line]:
        """The groups at the top of the files with these values in their path, with their totals."""
        top, groups = Line(file, None, path, 0), []
        for record in file.tables:
            rows = [row for row in self.rows(record, ()) if path.items() <= row.items()]
            groups += [self.group(record, top, row, number) for number, row in enumerate(rows, 1)]
        for group in groups:
            group.add_up()
        return groups


def file_of(record: Record, path: Row, groups: list[Line]) -> Line:
    file = Line(record, None, path, 0)
    for group in groups:
        group.parent = file
    for child in record.children:
        file.children[child] = (
            [line for line in groups if line.record is child] if child.table else [Line(child, file, {}, 0)]
        )
    for totals in [False, True]:
        for child in record.children:
            if not child.table:
                file.children[child][0].compute(totals)
    return file


class Dialect:
    def __init__(self, options: Node) -> None:
        self.options = options
        self.delimiter: str = options["delimiter"]
        self.codec = CODECS[options.get("charset", "utf-8")]
        self.null: str = options.get("null_value", "")
        self.quoting: str = options.get("quoting", "needed")
        self.prefix: str = options.get("line_prefix", "")
        self.ending: str = options.get("line_suffix", "") + options.get("row_delimiter", "\n")
        self.special = {self.delimiter, '"', "\r", "\n"}

    def size(self, text: str) -> int:
        return len(text.encode(self.codec))

    def plain(self, own: Field, value: Any) -> str:
        if "implied_decimals" in own.options:
            return str(int(value * 10 ** own.options["implied_decimals"]))
        if SCALES.get(own.kind):
            return f"{value + 0:.{SCALES[own.kind]}f}".replace(".", self.options.get("decimal_point", "."))
        return value.strftime(own.options.get("format", "%Y-%m-%d")) if isinstance(value, date) else str(value)

    def padded(self, own: Field, value: Any) -> str:
        align, pad = own.padding
        text, pad = (self.null, " ") if value is None else (self.plain(own, value), pad)
        room = own.options["width"] - self.size(text)
        assert room >= 0, f"{text} does not fit {own.options}"
        if own.kind in SCALES and pad == "0":
            return text.zfill(own.options["width"])
        return str(text + pad * room if align == "left" else pad * room + text)

    def cell(self, own: Field, value: Any) -> str:
        if "width" in own.options:
            text = self.padded(own, value)
        elif value is None:
            return self.null
        else:
            text = self.plain(own, value)
        is_forced = self.quoting == "all" or (self.quoting == "strings" and own.kind in ("text", "word"))
        if self.delimiter and (is_forced or text == self.null or not self.special.isdisjoint(text)):
            return '"' + text.replace('"', '""') + '"'
        return text

    def line(self, line: Line) -> str:
        cells = [self.cell(own, line.values[own.name]) for own in line.record.fields]
        return self.prefix + self.delimiter.join(cells) + self.ending

    def filler(self, file: Record) -> str:
        def width(record: Record) -> int:
            return sum(own.options.get("width") or self.size(own.options["text"]) for own in record.fields)

        count = 1 if self.delimiter else max(map(width, file.family()))
        return str(self.prefix + self.options["fill"]["text"] * count + self.ending)

    def texts(self, file: Line) -> list[str]:
        texts = [self.line(line) for line in file.lines()]
        if "fill" in self.options:
            texts += [self.filler(file.record)] * (-len(texts) % self.options["fill"]["multiple_of"])
        return texts

    def encoded(self, texts: list[str]) -> bytes:
        return "".join(["\ufeff" if self.codec == "utf-16-le" else "", *texts]).encode(self.codec)

    def read_back(self, own: Field, value: Any) -> Any:
        """Text loses the pad characters at its padded end."""
        if not isinstance(value, str) or "width" not in own.options:
            return value
        (align, pad), text = own.padding, self.padded(own, value)
        strip = str.rstrip if align == "left" else str.lstrip
        return None if strip(text, " ") == self.null else strip(text, pad)


@dataclass
class File:
    name: str
    top: Line
    texts: list[str]

    def numbers(self, first: int = 1) -> dict[Line, int]:
        """Where each line starts. A quoted value may take several."""
        numbers = {}
        for line, text in zip(self.top.lines(), self.texts, strict=False):
            numbers[line] = first
            first += text.count("\n")
        return numbers

    def length(self) -> int:
        return sum(text.count("\n") for text in self.texts)


def tables_in(files: list[File], dialect: Dialect) -> dict[str, list[Row]]:
    """What the source gives."""
    tables, first = defaultdict(list), 1
    for file in files:
        numbers = file.numbers(first)
        for line, number in numbers.items():
            fields = [own for own in line.record.fields if not own.is_constant or "name" in own.options]
            row = {own.name: dialect.read_back(own, line.values[own.name]) for own in fields}
            tables[line.record.name].append(row | {"_line": number, "_parent_line": numbers.get(line.parent or line)})
        first += file.length()
    return tables
