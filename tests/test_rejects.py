"""Files of several chunks with damaged rows, held against a list of what was done to each row."""

import gzip
import json
from dataclasses import dataclass, field
from random import Random
from typing import Any

import pytest

from driver import Rawflow, node

# What one thread reads at a time.
CHUNK = 1 << 20
SIZE = 3 * CHUNK + 5000


@dataclass
class Model:
    """A file, and what reading it must give."""

    ending: bytes
    text: bytearray = field(default_factory=bytearray)
    line: int = 1
    rows: list[dict[str, Any]] = field(default_factory=list)
    rejects: list[tuple[int, str | None, str]] = field(default_factory=list)
    skipped: int = 0

    def add(self, text: bytes) -> None:
        self.text += text + self.ending
        self.line += text.count(b"\n") + 1

    def keep(self, text: bytes, row: dict[str, Any]) -> None:
        self.rows.append(row)
        self.add(text)

    def reject(self, text: bytes, column: str | None) -> None:
        self.rejects.append((self.line, column, text.replace(b"\xff", rb"\xFF").decode()))
        self.add(text)

    def skip(self) -> None:
        self.skipped += 1
        self.add(b"")

    def wants_damage(self, rng: Random) -> bool:
        is_near_border = (len(self.text) + 500) % CHUNK < 1000
        return len(self.rows) > 3 and rng.random() < (0.5 if is_near_border else 0.01)


def any_row(rng: Random, number: int, marks: list[str]) -> dict[str, Any]:
    note = f"n{'é' * rng.randrange(60)}{rng.choice(marks)}{'x' * rng.randrange(1, 60)}"
    return {"id": number, "note": note, "n": rng.randrange(1000)}


def delimited(rng: Random, ending: bytes, has_quotes: bool) -> Model:
    model = Model(ending)
    model.add(b"id,note,n")
    while len(model.text) < SIZE:
        row = any_row(rng, model.line, ["", "", "", ",", '"', "\n"] if has_quotes else [""])
        number, note, n = (str(value).encode() for value in row.values())
        if any(mark in note for mark in b',"\n'):
            note = b'"%s"' % note.replace(b'"', b'""')
        if not model.wants_damage(rng):
            model.keep(b",".join([number, note, n]), row)
        elif rng.random() < 0.1:
            model.skip()
        else:
            fields, column = rng.choice(
                [
                    ([number, note], None),
                    ([number, note, n, b"more"], None),
                    ([number + b"x", note, n], "id"),
                    ([number, note, b"1.5"], "n"),
                    ([b"x", note, b"y"], "id"),
                    ([number, note, n + b"\xff"], None),
                    ([number, b'"never closed', n], None),
                    ([number, b'"closed"early', n], None),
                ]
            )
            model.reject(b",".join(fields), column)
    return model


def json_lines(rng: Random, ending: bytes) -> Model:
    model = Model(ending)
    while len(model.text) < SIZE:
        row = any_row(rng, model.line, ["", ",", '"', "\n", "}"])
        text = json.dumps(row, ensure_ascii=False).encode()
        if not model.wants_damage(rng):
            model.keep(text, row)
        elif rng.random() < 0.1:
            model.skip()
        else:
            damage = [
                (text.decode()[: rng.randrange(1, 25)].encode(), None),
                (text + text, None),
                (b"[%s]" % text, None),
                (text.replace(b'": "n', b'": "\xff'), None),
                (text[:-1] + b', "id": 0}', None),
                (json.dumps(row | {"id": "x"}).encode(), "id"),
                (json.dumps(row | {"n": 1.5}).encode(), "n"),
            ]
            model.reject(*rng.choice(damage))
    return model


def flat_records(rng: Random, ending: bytes) -> Model:
    model = Model(ending)
    while len(model.text) < SIZE:
        row = any_row(rng, model.line, [""])
        text = "D,{id},{note},{n}".format(**row).encode()
        if model.wants_damage(rng):
            damage = [(b"Z" + text, None), (text + b",more", None), (text + b"\xff", None), (text + b"x", "n")]
            model.reject(*rng.choice(damage))
        else:
            model.keep(text, row)
    return model


def check(rawflow: Rawflow, rng: Random, model: Model, kind: str, table: str = "t", **options: Any) -> None:
    name, text = "in.txt", bytes(model.text).removesuffix(rng.choice([b"", model.ending]))
    if model.text.endswith(model.ending * 2):
        text = bytes(model.text)
    if rng.random() < 0.3:
        name, text = "in.txt.gz", gzip.compress(text, 1)
    (rawflow.folder / name).write_bytes(text)
    source = node(kind, name, rejects={"path": "rejects.arrow", "max": len(model.rejects)}, **options)
    job = rawflow.job_of({"t": source}, {"out": node("raw", "out.arrow", table)})
    skipped = f", skipped {model.skipped}" if model.skipped else ""
    for threads in ["--threads=1", "--threads=3"]:
        summary = rawflow.call("run", job, threads).replace(",", "")
        rejects = rawflow.read("rejects.arrow").to_pylist()
        assert [(row["line"], row["column"], row["text"]) for row in rejects] == model.rejects
        assert all(row["file"] == name and row["reason"] for row in rejects)
        assert rawflow.read("out.arrow").select(["id", "note", "n"]).to_pylist() == model.rows
        assert f"read {len(model.rows)} rows{skipped} rejected {len(model.rejects)}\n".replace(",", "") in summary
    assert not rawflow.litter()


ENDINGS = [b"\n", b"\r\n"]
TYPES = {"id": "bigint", "n": "int"}


@pytest.mark.seeds(2)
@pytest.mark.parametrize("has_quotes", [False, True], ids=["plain", "quoted"])
def test_delimited(rawflow: Rawflow, rng: Random, has_quotes: bool) -> None:
    check(rawflow, rng, delimited(rng, rng.choice(ENDINGS), has_quotes), "dsv", columns=TYPES)


@pytest.mark.seeds(2)
def test_json_lines(rawflow: Rawflow, rng: Random) -> None:
    check(rawflow, rng, json_lines(rng, rng.choice(ENDINGS)), "jsonl", columns=TYPES)


@pytest.mark.seeds(2)
def test_records(rawflow: Rawflow, rng: Random) -> None:
    fields = [{"text": "D"}, {"name": "id", "type": "bigint"}, "note", {"name": "n", "type": "int"}]
    model = flat_records(rng, rng.choice(ENDINGS))
    check(rawflow, rng, model, "records", "t.d", layout=[{"table": "d", "fields": fields}])


def test_one_unclosed_quote_before_chunks_without_any(rawflow: Rawflow, rng: Random) -> None:
    model, damaged = Model(b"\n"), rng.randrange(2, 2000)
    model.add(b"id,note,n")
    while len(model.text) < SIZE:
        row = any_row(rng, model.line, [""])
        if model.line == damaged:
            model.reject(b'1,"never closed,2', None)
        else:
            model.keep("{id},{note},{n}".format(**row).encode(), row)
    check(rawflow, rng, model, "dsv")


def test_a_late_row_that_widens_a_column_repeats_no_reject(rawflow: Rawflow, rng: Random) -> None:
    model = Model(b"\n")
    model.add(b"id,note,n")
    while len(model.text) < 2 * SIZE:
        row = any_row(rng, model.line, [""])
        if model.wants_damage(rng):
            model.reject(b"1,2", None)
        else:
            model.keep("{id},{note},{n}".format(**row).encode(), row | {"n": str(row["n"])})
    model.keep(b"0,last,text", {"id": 0, "note": "last", "n": "text"})
    check(rawflow, rng, model, "dsv")


def test_max_counts_across_chunks(rawflow: Rawflow) -> None:
    rawflow.put("in.csv", "id,note\n" + (f"1,{'x' * 1000}\n" * 1100 + "2\n") * 3)
    for threads in ["--threads=1", "--threads=3"]:
        rejects = "--in=rejects={path: rejects.csv, max: 2}"
        assert "`max`" in rawflow.call("convert", "in.csv", "out.arrow", rejects, threads, status=1)
    assert not (rawflow.folder / "out.arrow").exists()
