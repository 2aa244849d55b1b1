"""JSON Lines, held against Python's `json` in both directions."""

import gzip
import json
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any

import pyarrow as pa
import pytest

from driver import THREADS, Rawflow

CHARACTERS = 'ab ,:"\\/{}[]\n\r\t\b\f\0\x1f\x7féß\u2028\ufeff漢😀'


def any_text(rng: Random) -> str:
    return "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 5, 80])))


COLUMNS: dict[str, tuple[pa.DataType, Callable[[Random], Any]]] = {
    "whole": (pa.int64(), lambda rng: rng.choice([rng.randrange(-(2**63), 2**63), rng.randrange(-9, 9)])),
    "money": (pa.decimal128(30, 2), lambda rng: Decimal(f"{rng.randrange(-(10**25), 10**25)}e-2")),
    "real": (pa.float64(), lambda rng: rng.uniform(-1, 1) * 10.0 ** rng.randrange(-300, 300)),
    "flag": (pa.bool_(), lambda rng: rng.random() < 0.5),
    "text": (pa.string(), any_text),
    "digits": (pa.string(), lambda rng: str(rng.randrange(1000))),
    'a "key"\\ é\n': (pa.string(), lambda rng: rng.choice(["null", "true", "", "1.0"])),
    "day": (pa.date32(), lambda rng: date(1900, 1, 1) + timedelta(rng.randrange(70_000))),
    "moment": (pa.timestamp("us"), lambda rng: datetime(1960, 1, 1) + timedelta(microseconds=rng.randrange(2**52))),
}


def any_rows(rng: Random, count: int) -> list[dict[str, Any]]:
    return [
        {name: make(rng) if rng.random() < 0.9 else None for name, (_, make) in COLUMNS.items()} for _ in range(count)
    ]


def spelled(rng: Random, row: dict[str, Any]) -> str:
    """With keys in any order, nulls left out or not, and any spacing and escapes."""
    is_ascii, space = rng.random() < 0.5, rng.choice(["", " ", " \t"])

    def value(value: Any) -> str:
        if isinstance(value, Decimal):
            return str(value)
        return json.dumps(value, ensure_ascii=is_ascii, default=lambda moment: moment.isoformat())

    members = [member for member in row.items() if member[1] is not None or rng.random() < 0.5]
    if rng.random() < 0.2:
        rng.shuffle(members)
    return space.join(["", "{", f"{space},".join(f"{value(k)}{space}:{space}{value(v)}" for k, v in members), "}", ""])


def parsed(line: bytes) -> dict[str, Any]:
    row = json.loads(line, parse_float=Decimal)
    conversions: dict[str, Any] = {"real": float, "day": date.fromisoformat, "moment": datetime.fromisoformat}
    return {key: conversions[key](v) if key in conversions and v is not None else v for key, v in row.items()}


@pytest.mark.seeds(3)
def test_reads_what_python_writes(rawflow: Rawflow, rng: Random) -> None:
    rows, ending = any_rows(rng, 8000), rng.choice(["\n", "\r\n"])
    text = ending.join(spelled(rng, row) for row in rows) + rng.choice(["", ending])
    (rawflow.folder / "in.jsonl").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    rawflow.call("convert", "in.jsonl", "out.arrow", rng.choice(THREADS))
    assert rawflow.read("out.arrow").to_pylist() == rows


@pytest.mark.seeds(3)
def test_python_reads_what_is_written(rawflow: Rawflow, rng: Random) -> None:
    rows, name = any_rows(rng, 4000), rng.choice(["out.jsonl", "out.jsonl.gz"])
    schema = pa.schema((column, kind) for column, (kind, _) in COLUMNS.items())
    for part in [rows[:1000], rows[1000:]]:
        rawflow.write("in.arrow", pa.Table.from_pylist(part, schema), rng.choice([7, 1000]))
        rawflow.call("convert", "in.arrow", name, "--write=append", rng.choice(THREADS))
    text = (rawflow.folder / name).read_bytes()
    *lines, rest = (gzip.decompress(text) if name.endswith(".gz") else text).split(b"\n")
    assert not rest
    assert [list(parsed(line).items()) for line in lines] == [list(row.items()) for row in rows]


@pytest.mark.parametrize(
    ("last", "early"),
    [({"n": "7"}, "1"), ({"n": Decimal("0.5")}, 1), ({"n": 2**70}, 1), ({"n": 2, "late": "new"}, 1)],
    ids=["text", "decimal", "huge", "key"],
)
def test_the_last_line_widens_the_table(rawflow: Rawflow, rng: Random, last: dict[str, Any], early: Any) -> None:
    count = 20_000
    rawflow.put("in.jsonl", f'{{"n": 1, "pad": "{"x" * 500}"}}\n' * count + spelled(rng, last))
    rawflow.call("convert", "in.jsonl", "out.arrow", rng.choice(THREADS))
    *rows, found = rawflow.read("out.arrow").drop_columns("pad").to_pylist()
    assert found == last
    assert rows == [dict.fromkeys(last) | {"n": early}] * count


@pytest.mark.seeds(2)
def test_takes_the_lines_that_python_takes(rawflow: Rawflow, rng: Random) -> None:
    def is_object(line: str) -> bool:
        try:
            members = json.loads(line, object_pairs_hook=tuple)
        except ValueError:
            return False
        return isinstance(members, tuple) and len(dict(members)) == len(members)

    whole, lines = r'{"a": -10.5e+3, "b": "x\n\u00e9", "c": [1, {"d": null}], "e": true, "f": 0}', []
    for _ in range(3000):
        place = rng.randrange(len(whole))
        lines.append(whole[:place] + rng.choice(["", *'{}[]",:\\ \t0-+.eEn']) + whole[place + rng.randrange(3) :])
    rawflow.put("in.jsonl", "\n".join(lines))
    rawflow.call("convert", "in.jsonl", "out.arrow", "--in=rejects={path: rejects.arrow, max: 3000}")
    rejected = rawflow.read("rejects.arrow")["text"].to_pylist()
    assert rejected == [line for line in lines if not is_object(line)]
    assert len(rawflow.read("out.arrow")) + len(rejected) == len(lines)
