"""Random layouts, with tables to fill them."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import ROUND_DOWN, Decimal
from itertools import count
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

import tables
from driver import Node, Rawflow, node, raw
from record_model import SCALES, Dialect, Field, Key, Line, Record, Row, ordered

DAY = date(2026, 3, 31)
PAYLOAD = {"n": "int", "m": "money", "s": "text", "d": "date"}
TYPES = {"int": "bigint", "money": "decimal(18,2)", "text": "text", "word": "text", "date": "date"}
ARROW = {"money": pa.decimal128(18, 2), "text": pa.string(), "word": pa.string(), "date": pa.date32()}
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
# The second byte of ポ in Shift JIS is that of `|`. Only a record's mark has a `#`.
LETTERS = "abZ09 ,;|\t\"'/-é€ポｱ😀"


@dataclass
class Term:
    sql: str
    kind: str
    of: Callable[[Line], Any]


def combined(one: Term, sign: str, other: Term) -> Term:
    apply = {"+": operator.add, "-": operator.sub, ">": operator.gt}[sign]

    def of(line: Line) -> Any:
        left, right = one.of(line), other.of(line)
        return None if left is None or right is None else apply(left, right)

    return Term(f"({one.sql} {sign} {other.sql})", one.kind, of)


def literal(value: int) -> Term:
    return Term(str(value), "int", lambda _: value)


def column_of(record: Record, name: str) -> Term:
    return Term(f"{record.name}.{name}", record.columns[name], lambda line: line.above(record).row[name])


def field_of(record: Record, own: Field) -> Term:
    return Term(f"{record.name}.{own.name}", own.kind, lambda line: line.above(record).values[own.name])


def mean(values: list[Decimal]) -> Decimal | None:
    return (sum(values) / Decimal(len(values))).quantize(Decimal("1e-6"), ROUND_DOWN) if values else None


AGGREGATES: dict[str, Callable[[list[Any]], Any]] = {
    "sum({})": sum,
    "avg({})": mean,
    "min({})": lambda values: min(values, default=None),
    "max({})": lambda values: max(values, default=None),
    "count({})": len,
    "count(distinct {})": lambda values: len(set(values)),
}


def any_dialect(rng: Random) -> Node:
    options: Node = {"delimiter": rng.choice(["", "", "", ",", ",", ";", "|", "\t"])}
    choices: dict[str, list[Any]] = {
        "charset": ["windows-1252", "shift_jis", *(["utf-16le"] if options["delimiter"] else [])],
        "row_delimiter": ["\r\n"],
        "null_value": ["NULL"],
        "decimal_point": [","],
        "line_prefix": [">", "<< "],
        "line_suffix": ["/", "~!"],
        "fill": [{"multiple_of": rng.choice([2, 10, 64]), "text": rng.choice("9=")}],
        **({"quoting": ["strings", "all"]} if options["delimiter"] else {}),
    }
    return options | {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.25}


class Case:
    """`rows` is about the size of the larger tables, and one parent gets `heavy` more children.

    With `has_path`, the one table at the top has a column `g`. Totals may use columns that are not in the file unless
    it `is_readable`. Long constants bring the file to about `bulk` bytes.
    """

    def __init__(
        self,
        rng: Random,
        rows: int,
        depth: int | None = None,
        has_path: bool = False,
        heavy: int = 0,
        is_readable: bool = True,
        bulk: int = 0,
    ) -> None:
        self.rng, self.size, self.is_readable = rng, rows, is_readable
        self.dialect = Dialect(any_dialect(rng))
        options, self.numbers = self.dialect.options, count(1)
        is_by_line = not self.dialect.delimiter or "line_prefix" in options or "line_suffix" in options
        letters = [letter for letter in LETTERS if letter.encode(self.dialect.codec, "ignore")]
        letters += [] if is_by_line else ["\n", "\r\n"]
        self.digits = [letter for letter in letters if letter.strip()]
        self.texts = ["", *("".join(rng.choices(letters, k=rng.choice([1, 2, 5, 9]))) for _ in range(60))]
        self.widest = max(20, *map(self.dialect.size, self.texts))
        self.file = Record("file", columns={"g": rng.choice(["int", "text"])} if has_path else {})
        self.branch(self.file, depth or rng.randint(1, 4), has_one_table=has_path)
        self.records = self.file.family()
        self.tables = [record for record in self.records if record.table]
        self.heavy = {rng.choice(self.tables[1:] or self.tables): heavy}
        for record in self.file.tables:
            self.fill(record, [], [()], [], 0)
        # One record may do without a mark, unless it could be taken for filler.
        unmarked = rng.choice(self.records) if "fill" not in options and rng.random() < 0.2 else None
        self.marks = {
            record: f"#{place:02}"
            for place, record in enumerate(self.records)
            if record is not unmarked or record in self.file.tables
        }
        dots = "." * min(2000, bulk // (1 + sum(len(record.rows) for record in self.tables)))
        for record in self.records:
            record.fields = self.plain_fields(record)
            if dots and record.table:
                record.fields.append(Field("dots", "text", {"text": dots}, lambda _: dots))
        for record in sorted(self.records, key=lambda record: -len(record.scope.lineage())):
            for _ in range(rng.choice([0, 0, 1, 2] if record.table else [0, 1, 2, 3])):
                total = self.total(record)
                record.fields.append(self.field(total, {"total": total.sql}))
            rng.shuffle(record.fields)

    def branch(self, parent: Record, depth: int, has_one_table: bool = False) -> None:
        """The first table reaches the whole depth."""
        rng = self.rng
        depths = [depth, *(min(depth, rng.randint(1, 2)) for _ in range(rng.choice([0, 0, 1, 2])))]
        is_crowded = self.size * len(self.file.family()) > 15_000 * tables.SCALE
        depths = depths[: 0 if depth == 0 else 1 if has_one_table or is_crowded else 3]
        depths += [0] * rng.choice([0, 1] if is_crowded else [0, 1, 1, 2, 3])
        for own in rng.sample(depths, len(depths)):
            number = next(self.numbers)
            record = Record(rng.choice("rtt" if own else "r") + str(number), parent, f"t{number}" if own else None)
            parent.children.append(record)
            if own > 1 or (own and rng.random() < 0.2):
                self.branch(record, own - 1)

    def key_value(self, kind: str, number: int) -> Any:
        """Another for each number."""
        if kind in ("text", "word"):
            digits, text = self.digits if kind == "text" else list("abcdefghijklmnopqrstuvwxyz"), ""
            while number or not text:
                number, digit = divmod(number, len(digits))
                text += digits[digit]
            return "k" + text
        return {"int": number, "money": Decimal(number - 9).scaleb(-2), "date": DAY + timedelta(number)}[kind]

    def pool(self, kind: str) -> list[Any]:
        rng = self.rng
        draws: dict[str, Callable[[], Any]] = {
            "int": lambda: rng.randint(-999, 999),
            "money": lambda: Decimal(rng.choice([rng.randint(-99, 99), rng.randint(-99_999, 999_999)])).scaleb(-2),
            "text": lambda: rng.choice(self.texts),
            "date": lambda: DAY + timedelta(rng.randint(-9000, 9000)),
        }
        return [draws[kind]() for _ in range(40)] + [None] * rng.choice([0, 0, 2, 30])

    def any_key(self, column: str, kind: str) -> Key:
        descending = self.rng.random() < 0.3
        return Key(column, kind, descending, nulls_first=descending != (self.rng.random() < 0.2))

    def fill(
        self, record: Record, keys: list[Key], parents: list[tuple[Any, ...]], lost: list[tuple[Any, ...]], reach: int
    ) -> None:
        """Gives a record and those under it their keys and rows.

        `keys` are those of its ancestors, of which the last `reach` tell the parents apart. `parents` has their values
        for each row that is written, and `lost` for each orphan.
        """
        rng, is_top = self.rng, not keys
        named = rng.choice([reach, len(keys), rng.randint(reach, len(keys))])
        record.links = [replace(key, column=f"p{n}") for n, key in enumerate(keys[len(keys) - named :])]
        record.drops_orphans = not is_top and rng.random() < 0.3
        payload = {name: PAYLOAD[name] for name in rng.sample(list(PAYLOAD), rng.randint(1, 4))}
        pools = {name: self.pool(kind) for name, kind in payload.items()}
        if is_top and self.file.columns:
            payload |= self.file.columns
            pools["g"] = [None, *([-4, 7, 10] if payload["g"] == "int" else ["north", "South", "x y"])]
        if record.tables:
            kinds = rng.choices(["int", "int", "int", "text", "word", "date", "money"], k=rng.choice([1, 1, 2]))
            record.key = [self.any_key(f"k{n}", kind) for n, kind in enumerate(kinds)]
        else:
            names = rng.sample(list(payload), min(len(payload), rng.randrange(3)))
            record.key = [self.any_key(name, payload[name]) for name in names]
        record.columns = {key.column: key.kind for key in record.links + record.key} | payload

        few = [0, 1, 3] if self.size < 1000 else [7] if record.tables else [0, 40]
        size = rng.choice(few) if rng.random() < 0.2 else rng.randint(self.size // 2, self.size)
        favoured = rng.sample(parents, min(len(parents), rng.choice([3, len(parents), len(parents)])))
        owners = rng.choices(favoured, k=size) + favoured[:1] * self.heavy.get(record, 0) if parents else []
        placed = len(owners)
        if record.drops_orphans:
            strays = [self.stray(keys, named, rng.choice(parents) if parents else None) for _ in range(4)]
            owners += rng.choices(strays + rng.sample(lost, min(len(lost), 4)), k=rng.choice([1, 9, self.size // 2]))

        # Keys are either unique in the table, or start again under each parent.
        is_local, seen = not is_top and rng.random() < 0.5, Counter[tuple[Any, ...]]()
        offset, null_at = rng.choice([0, 0, -5]), rng.choice([None, None, 2])
        identities = []
        for owner in owners:
            row = {name: rng.choice(values) for name, values in pools.items()}
            for link, value in zip(record.links, owner[len(keys) - named :], strict=True):
                row[link.column] = value.upper() if value and link.kind == "word" and rng.random() < 0.5 else value
            if record.tables:
                number = seen[owner if is_local else ()]
                seen[owner if is_local else ()] += 1
                for key, part in zip(record.key, divmod(number, 3) if record.key[1:] else [number], strict=True):
                    row[key.column] = self.key_value(key.kind, 2 * part + (offset if key.kind == "int" else 0))
                if number == null_at:
                    row["k0"] = None
                identities.append(owner + tuple(row[key.column] for key in record.key))
            record.rows.append(row)
        rng.shuffle(record.rows)
        own = [[values for values in some if None not in values] for some in (identities[:placed], identities[placed:])]
        for child in record.tables:
            self.fill(child, keys + record.key, own[0], own[1], len(record.key) + (reach if is_local else 0))

    def stray(self, keys: list[Key], named: int, like: tuple[Any, ...] | None) -> tuple[Any, ...]:
        """The keys of no row: a parent's are made from even numbers."""
        values = list(like or [self.key_value(key.kind, 1) for key in keys])
        place = self.rng.randrange(len(keys) - named, len(keys))
        number = 1_000_001 if keys[place].kind == "int" else self.rng.choice([1, 3, 41, 200_001])
        values[place] = self.rng.choice([None, self.key_value(keys[place].kind, number)])
        return tuple(values)

    def field(self, term: Term, options: Node, name: str | None = None) -> Field:
        rng, dialect, kind = self.rng, self.dialect, term.kind
        is_total, is_number = "total" in options, kind in SCALES
        if not name:
            name = options["name"] = f"f{next(self.numbers)}"
        may_pad = dialect.quoting == "needed" and dialect.codec != "utf-16-le"
        if not dialect.delimiter or (may_pad and rng.random() < 0.1):
            width = 10 if kind == "date" else (22 if is_total else 13) if is_number else self.widest
            options["width"] = width + rng.choice([0, 0, 1, 25])
            paddings = [{"align": "left"}, {"pad": " "}, {"pad": "*"}] if is_number else [{"align": "right"}]
            options |= rng.choice([{}, {}, {}, {"align": "right", "pad": "_"}, *paddings])
        if kind == "money" and rng.random() < 0.4:
            options["implied_decimals"] = 2
        elif not is_total and (kind in ("text", "word", "money") or "width" in options or rng.random() < 0.5):
            options["type"] = TYPES[kind]
        if kind == "date" and rng.random() < 0.5:
            options["format"] = rng.choice(["%Y%m%d", "%d.%m.%Y"])
        return Field(name, kind, options, term.of)

    def plain_fields(self, record: Record) -> list[Field]:
        rng, fields = self.rng, []
        if mark := self.marks.get(record):
            name = f"f{next(self.numbers)}"
            fields.append(Field(name, "text", {"text": mark} | rng.choice([{}, {}, {"name": name}]), lambda _: mark))
        lineage = record.lineage()
        nearest = {name: owner for owner in reversed(lineage) for name in owner.columns}
        for name in rng.sample(list(nearest), min(len(nearest), rng.randint(1, 4))):
            fields.append(self.field(column_of(nearest[name], name), {"column": name}, rng.choice([name, None])))
        values = [Term("$day", "date", lambda _: DAY)]
        columns = [column_of(owner, name) for owner in lineage if owner.table for name in owner.columns]
        if record.scope.table:
            number = Term("row_number()", "int", lambda line: line.number)
            numbers = [term for term in columns if term.kind == "money" or term.sql.endswith(".n")] or [number]
            values += [number, number, rng.choice(columns), combined(rng.choice(numbers), "-", number)]
        for term in rng.sample(values, min(len(values), rng.randint(0 if nearest else 1, 2))):
            fields.append(self.field(term, {"value": term.sql}))
        return fields

    def operands(self, record: Record, scope: Record | None = None) -> list[Term]:
        """What a total can name of a record, with its totals if they are of groups smaller than `scope`."""
        terms = [
            field_of(record, own)
            for own in record.fields
            if not own.is_constant and own.kind != "mean"
            if not own.is_total or (scope and record.scope is not scope)
            if own.kind not in ("text", "word") or "width" not in own.options
        ]
        totals = [term for term in terms for own in record.fields if own.is_total and term.sql.endswith(f".{own.name}")]
        hidden = [] if self.is_readable else [column_of(record, name) for name in record.columns if name in "nm"]
        return terms + totals * 2 + hidden

    def aggregate(self, scope: Record) -> Term:
        rng = self.rng
        record = rng.choice([member for member in scope.family() for _ in range(3 if member.table else 1)])
        own = self.operands(record, scope)
        inherited = [term for owner in record.lineage()[1:-1] for term in self.operands(owner)]
        if rng.random() < 0.1:
            return Term("count(*)", "int", lambda line: sum(1 for _ in line.above(scope).lines()))

        condition = None
        if own and rng.random() < 0.3:
            tested = rng.choice(own + inherited)
            condition = Term(f"{tested.sql} is not null", "", lambda line: tested.of(line) is not None)
            if tested.kind in SCALES:
                condition = combined(tested, ">", literal(rng.choice([0, 2, 100])))
            is_own = tested in own
        if not own or rng.random() < 0.15:
            function, kind, operand = "count({})", "int", replace(literal(1), sql=record.name)
            if condition and is_own and rng.random() < 0.5:
                operand.sql = "*"
        else:
            operand = rng.choice(own)
            functions = ["min({})", "max({})", "count({})", "count(distinct {})"]
            if operand.kind in SCALES:
                functions += ["sum({})"] * 8 + ["avg({})"] * (operand.kind == "money")
                others = [term for term in inherited if term.kind == operand.kind == "money" or term.sql.endswith(".n")]
                if others and rng.random() < 0.3:
                    operand = combined(operand, "-", rng.choice(others))
            function = rng.choice(functions)
            kind = "int" if "count" in function else "mean" if "avg" in function else operand.kind

        def of(line: Line) -> Any:
            lines = line.above(scope).under(record)
            values = (operand.of(line) for line in lines if not condition or condition.of(line))
            return AGGREGATES[function]([value for value in values if value is not None])

        return Term(function.format(operand.sql) + (f" filter (where {condition.sql})" if condition else ""), kind, of)

    def total(self, record: Record) -> Term:
        total = self.aggregate(record.scope)
        if total.kind in ("int", "money") and self.rng.random() < 0.3:
            others = [term for owner in record.lineage()[:-1] for term in self.operands(owner)]
            others = [term for term in [*others, self.aggregate(record.scope)] if term.kind == "money"]
            if others and total.kind == "money":
                return combined(total, "+", self.rng.choice(others))
            return combined(total, "-", literal(3)) if "sum" in total.sql or "count" in total.sql else total
        return total

    def arrow_type(self, kind: str, values: list[Any]) -> pa.DataType:
        if kind != "int":
            return ARROW[kind]
        known = [0, *(value for value in values if value is not None)]
        low, high = min(known), max(known)
        fitting = [name for name in INTEGERS if np.iinfo(name).min <= low and high <= np.iinfo(name).max]
        return pa.type_for_alias(self.rng.choice(fitting))

    def source(self, rawflow: Rawflow, record: Record) -> Node:
        """Writes a record's table in any format and order, which becomes that of its rows."""
        rng, name = self.rng, record.table
        links = rng.choice([record.links, record.links, [Key(link.column, link.kind) for link in record.links]])
        path = [Key("g", record.columns["g"])] if "g" in record.columns and rng.random() < 0.5 else []
        keys = rng.choice([[], path + links + [key for key in record.key if not path or key.column != "g"]])
        given, record.rows = record.rows, ordered(record.rows, keys)
        order: Node = {"sorted_by": [key.spelt() for key in keys]} if keys else {}
        if rng.random() < 0.3:
            rawflow.put(f"{name}.csv", delimited(record.columns, record.rows))
            types = {column: TYPES[kind] for column, kind in record.columns.items()}
            types |= {column: "int" for column in types if types[column] == "bigint" and rng.random() < 0.5}
            return node("dsv", f"{name}.csv", delimiter=",", columns=types, keep_empty_rows=True, **order)
        has_runs = bool(keys) and rng.random() < 0.15
        columns = {column: [row[column] for row in (given if has_runs else record.rows)] for column in record.columns}
        schema = [(column, self.arrow_type(kind, columns[column])) for column, kind in record.columns.items()]
        rows = pa.table(columns, pa.schema(schema))
        if has_runs:
            (rawflow.folder / f"{name}.arrow").unlink(missing_ok=True)
            rawflow.write_sorted(f"{name}.arrow", tables.split(rng, rows, 2), order["sorted_by"])
            return raw(f"{name}.arrow")
        batches = [1, 2, 7, None] if len(rows) < 1000 else [101, 777, 1024, 1025, 8192, None]
        rawflow.write(f"{name}.arrow", tables.encoded(rng, rows), rng.choice(batches))
        return raw(f"{name}.arrow", **order)


def delimited(columns: dict[str, str], rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        return "" if value is None else '"' + value.replace('"', '""') + '"' if isinstance(value, str) else str(value)

    return "".join(f"{line}\n" for line in [",".join(columns), *(",".join(cell(r[c]) for c in columns) for r in rows)])
