"""A `records` sink writes the bytes of a simple model, and the source reads them back or says where they are wrong."""

import gzip
import json
import re
from itertools import zip_longest
from random import Random
from typing import Any

import pytest

import tables
from driver import Node, Rawflow, any_limits, node, raw
from record_cases import DAY, Case
from record_model import File, Forest, Line, Record, Row, file_of, tables_in

# The sink cuts a table into stretches of 1,024 rows or more, and the source a file into pieces of 1 MiB.
SMALL, LARGE, BULK = 30, 3000 * tables.SCALE, 4 << 20


def assert_same_items(actual: list[Any], expected: list[Any], where: str) -> None:
    if actual != expected:
        place, (got, wanted) = next(it for it in enumerate(zip_longest(actual, expected), 1) if it[1][0] != it[1][1])
        raise AssertionError(f"number {place} of {where} is\n{got!r}\nand should be\n{wanted!r}")


def put_layout(rawflow: Rawflow, case: Case) -> Node:
    layout = [record.spelt() for record in case.file.children]
    rawflow.put("layout.yaml", json.dumps(layout, indent=1))
    return case.dialect.options | {"layout": case.rng.choice(["layout.yaml", layout])}


def put_job(rawflow: Rawflow, name: str, **sections: Node) -> str:
    rawflow.put(name, json.dumps({"params": {"day": {"type": "date", "default": str(DAY)}}, **sections}))
    return name


def writing_job(rawflow: Rawflow, case: Case, path: str, **options: Any) -> str:
    sources = {record.table: case.source(rawflow, record) for record in case.tables if record.table}
    sink = node("records", f"out/{path}", **put_layout(rawflow, case), **options)
    return put_job(rawflow, "write.yaml", sources=sources, sinks={"out": sink})


def written(rawflow: Rawflow) -> dict[str, bytes]:
    paths = sorted((rawflow.folder / "out").glob("*"))
    return {path.name: (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()) for path in paths}


def series_of(case: Case) -> list[tuple[Row, list[Line]]]:
    """The values in the path of each series, and its groups."""
    values = dict.fromkeys(row["g"] for row in case.tables[0].rows) if case.file.columns else None
    paths, forest = [{}] if values is None else [{"g": value} for value in values], Forest(case.file)
    return [(path, forest.series(case.file, path)) for path in paths]


def model_file(case: Case, name: str, path: Row, groups: list[Line]) -> File:
    top = file_of(case.file, path, groups)
    return File(name, top, case.dialect.texts(top))


def name_of(template: str, path: Row, number: int = 1) -> str:
    value = "__NULL__" if path.get("g") is None else str(path["g"])
    return template.replace("{g}", value).replace("{#:3}", f"{number:03}")


def assert_files(case: Case, actual: dict[str, bytes], expected: list[File]) -> None:
    assert sorted(actual) == sorted(file.name for file in expected)
    for file in expected:
        assert_same_items(actual[file.name].split(b"\n"), case.dialect.encoded(file.texts).split(b"\n"), file.name)


def assert_reads_back(rawflow: Rawflow, case: Case, files: list[File]) -> None:
    source: Node = {"records": {"path": [f"out/{file.name}" for file in files], **put_layout(rawflow, case)}}
    sink = raw("read/{@table}.arrow", **{"from": "file.*"})
    job = put_job(rawflow, "read.yaml", sources={"file": source}, sinks={"all": sink})
    rawflow.call("run", job, *any_limits(case.rng))
    expected = tables_in(files, case.dialect)
    for record in case.records:
        assert_same_items(rawflow.read(f"read/{record.name}.arrow").to_pylist(), expected[record.name], record.name)


def check(rawflow: Rawflow, case: Case, runs: int = 1) -> None:
    template = ("{g}" if case.file.columns else "file") + case.rng.choice([".txt", ".txt", ".txt.gz"])
    job = writing_job(rawflow, case, template)
    files = [model_file(case, name_of(template, path), path, groups) for path, groups in series_of(case)]
    for _ in range(runs):
        rawflow.call("run", job, *any_limits(case.rng))
        assert_files(case, written(rawflow), files)
    assert not rawflow.litter()
    if case.is_readable and any(file.texts for file in files):
        assert_reads_back(rawflow, case, files)


@pytest.mark.seeds(10)
def test_small_tables(rawflow: Rawflow, rng: Random) -> None:
    check(rawflow, Case(rng, SMALL, has_path=rng.random() < 0.3, is_readable=rng.random() < 0.8))


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_groups_that_straddle_cuts(rawflow: Rawflow, rng: Random, depth: int) -> None:
    check(rawflow, Case(rng, LARGE, depth, has_path=rng.random() < 0.3, bulk=BULK), runs=2)


def test_one_parent_with_most_of_the_rows(rawflow: Rawflow, rng: Random) -> None:
    heavy = 20_000 * tables.SCALE
    check(rawflow, Case(rng, SMALL, rng.randint(2, 3), has_path=rng.random() < 0.3, heavy=heavy, bulk=BULK))


@pytest.mark.parametrize("rows", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("limit", ["rows", "size"])
def test_rollover(rawflow: Rawflow, rng: Random, limit: str, rows: int) -> None:
    case = Case(rng, rows, rng.randint(1, 3), has_path=rng.random() < 0.4)
    dialect = case.dialect
    template = ("{g}" if case.file.columns else "file") + "-{#:3}" + rng.choice([".txt", ".txt.gz"])

    def measure(group: Line) -> int:
        return sum(1 if limit == "rows" else dialect.size(dialect.line(line)) for line in group.lines())

    # The most that a file's own lines, the room for their totals and its filler can take.
    frame = 0
    if limit == "size":
        frame = sum(dialect.size("0") * 100 * (1 + len(own.fields)) for own in case.file.children if not own.table) + 2
        if "fill" in dialect.options:
            frame += dialect.size(dialect.filler(case.file)) * dialect.options["fill"]["multiple_of"]
    sizes = [measure(group) for _, groups in series_of(case) for group in groups]
    most = frame + max([1, *sizes, sum(sizes) // rng.choice([2, 5, 20])])
    rawflow.call("run", writing_job(rawflow, case, template, rollover={limit: most}), *any_limits(rng))

    actual, files = written(rawflow), list[File]()
    for path, groups in series_of(case):
        number = 0
        while groups or not number:
            name = name_of(template, path, number := number + 1)
            text = actual[name].decode(dialect.codec)
            count = sum(text.count(case.marks[record]) for record in case.file.tables)
            assert count or not groups
            taken = sum(map(measure, groups[:count]))
            assert (taken if limit == "rows" else len(actual[name])) <= most
            assert all(frame + taken + measure(group) > most for group in groups[count : count + 1]), f"room in {name}"
            files.append(model_file(case, name, path, groups[:count]))
            groups = groups[count:]
    assert_files(case, actual, files)
    if any(file.texts for file in files):
        assert_reads_back(rawflow, case, files)


@pytest.mark.parametrize("rows", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("flaw", ["orphan", "duplicate"])
def test_a_row_that_has_no_place_fails_the_job(rawflow: Rawflow, rng: Random, flaw: str, rows: int) -> None:
    lines: list[Line] = []
    while not lines:
        case = Case(rng, rows, rng.randint(2, 3), has_path=rng.random() < 0.3)
        lines = [line for _, groups in series_of(case) for group in groups for line in group.lines()]
        lines = [line for line in lines if (line.record.links if flaw == "orphan" else line.record.tables)]
        lines = [line for line in lines if line.row.get("k0", 0) is not None and not line.record.drops_orphans]
    line = rng.choice(lines)
    record, row = line.record, dict(line.row)
    key = rng.choice(record.links if flaw == "orphan" else record.key)
    if flaw == "orphan":
        row[key.column] = case.key_value(key.kind, 1_000_003)
        row |= {own.column: case.key_value(own.kind, 1_000_003) for own in record.key if record.tables}
    record.rows.insert(rng.randint(0, len(record.rows)), row)
    job = writing_job(rawflow, case, "{g}.txt" if case.file.columns else "file.txt")
    message = rawflow.call("run", job, *any_limits(rng), status=1)
    assert re.search(rf"\b{record.name}\b", message), message
    assert ("no row of" if flaw == "orphan" else "two rows have the key") in message
    assert key.kind == "text" or str(row[key.column]) in message
    assert not written(rawflow)
    assert not rawflow.litter()


def damaged(case: Case, file: File, damage: str) -> tuple[list[str], set[int]] | None:
    """The lines of a file with one flaw, and those that can be blamed. None if this attempt would go unnoticed."""
    rng, lines = case.rng, list(file.top.lines())
    kind = rng.choice(case.records)
    places = [place for place, line in enumerate(lines) if line.record is kind]
    if not places or len(lines) < 2:
        return None
    line, texts = lines[place := rng.choice(places)], list(file.texts)
    assert line.parent
    if damage == "unknown record":
        if len(case.marks) < len(case.records):
            return None
        texts[place] = texts[place].replace(case.marks[kind], "#??")
        return texts, {file.numbers()[line]}
    if damage == "missing trailer":
        del texts[place]
        is_last = place == len(lines) - 1
        end = File(file.name, file.top, texts).length() + 1
        return None if kind.table else (texts, {file.numbers()[line], *([end] if is_last else [])})

    owner = line.parent
    values, siblings = dict(line.values), owner.children[kind]
    if damage == "missing group":
        if not kind.table or len(gone := list(line.lines())) == len(lines):
            return None
        owner.children[kind] = [other for other in siblings if other is not line]
        del texts[place : place + len(gone)]
    else:
        numbers = [own for own in kind.fields if own.kind in ("int", "money") and own.is_total == (damage == "total")]
        if not numbers:
            return None
        name = rng.choice(numbers).name
        line.values[name] = (line.values[name] or 0) + 1
        texts[place] = case.dialect.line(line)
    # A total can name the fields of its ancestors and those under it, so no other line can have gone wrong.
    near = [*line.lines(), *(other for scope in kind.lineage()[1:] for other in lines_of(line, scope))]
    starts = File(file.name, file.top, texts).numbers()
    wrong = {starts[other] for other in near if other in starts and other.has_wrong_total()}
    line.values, owner.children[kind] = values, siblings
    return (texts, wrong) if wrong else None


def lines_of(line: Line, scope: Record) -> list[Line]:
    """The lines whose totals range over a line's group of this record."""
    group = line.above(scope)
    return [group, *(group.children[child][0] for child in scope.children if not child.table)]


@pytest.mark.parametrize("rows", [SMALL, LARGE], ids=["small", "large"])
def test_damage_is_found_at_its_line(rawflow: Rawflow, rng: Random, rows: int) -> None:
    case = Case(rng, rows, rng.randint(2, 4), bulk=BULK if rows == LARGE else 0)
    [(path, groups)] = series_of(case)
    file = model_file(case, "in.txt", path, groups)
    source = node("records", file.name, **put_layout(rawflow, case))
    for damage in ["value", "total", "missing group", "missing trailer", "unknown record"]:
        attempts = (damaged(case, file, damage) for _ in range(20))
        if not (found := next(filter(None, attempts), None)):
            continue
        (rawflow.folder / file.name).write_bytes(case.dialect.encoded(found[0]))
        query = rng.choice(["select * from {}", "select count(*) from {}", "select _line from {} limit 1"])
        steps = {"some": {"sql": query.format(f"file.{rng.choice(case.records).name}")}}
        sinks = {"out": node("dsv", "out/some.csv", "some")}
        job = put_job(rawflow, "read.yaml", sources={"file": source}, steps=steps, sinks=sinks)
        message = rawflow.call("run", job, *any_limits(rng), status=1)
        blamed = re.search(r"in\.txt:(\d+)", message)
        assert blamed and int(blamed[1]) in found[1], f"{damage} in line {found[1]}: {message}"
        assert not written(rawflow)


def small_job(rawflow: Rawflow, inputs: dict[str, str], layout: str, path: str = "out/file.txt", **options: Any) -> str:
    rawflow.put("layout.yaml", layout)
    for name, text in inputs.items():
        rawflow.put(f"{name}.csv", text)
    sources = {name: node("dsv", f"{name}.csv") for name in inputs}
    return rawflow.job_of(sources, {"out": node("records", path, layout="layout.yaml", **options)})


def test_a_total_of_the_totals_of_no_groups(rawflow: Rawflow) -> None:
    layout = """
    - table: a
      key: [id]
      fields: [{ text: A }, { total: sum(b.lines) }]
      children: [{ table: b, parent: [a], fields: [{ text: B }, { name: lines, total: count(*) }] }]
    """
    rawflow.call("run", small_job(rawflow, {"a": "id\n1\n", "b": "a,n\n"}, layout))
    assert rawflow.texts("out") == {"file.txt": "A,0\n"}


def test_dropped_orphans_of_different_parents_are_no_duplicates(rawflow: Rawflow) -> None:
    layout = """
    - table: a
      key: [id]
      fields: [id]
      children:
        - { table: b, parent: [a], key: [n], orphans: drop, fields: [a, n],
            children: [{ table: c, parent: [a, n], fields: [a, n, v] }] }
    """
    inputs = {"a": "id,g\n1,x\n", "b": "a,n\n1,1\n8,1\n9,1\n", "c": "a,n,v\n1,1,5\n"}
    rawflow.call("run", small_job(rawflow, inputs, layout, "out/{g}.txt"))
    assert rawflow.texts("out") == {"x.txt": "1\n1,1\n1,1,5\n"}


@pytest.mark.parametrize(
    ("field", "total"),
    [
        ("{ column: s, width: 3 }", "{ total: count(a.s) }"),
        ("{ column: s, width: 3 }", "{ total: count(distinct a.s) }"),
        ("{ column: t, format: '%Y%m%d%H%M' }", "{ total: count(distinct a.t) }"),
        ("t", "{ total: max(a.t), format: '%Y%m%d%H%M' }"),
    ],
    ids=["empty_text", "padded_text", "field_format", "total_format"],
)
def test_totals_hold_for_values_that_lose_something_in_writing(rawflow: Rawflow, field: str, total: str) -> None:
    layout = f"[{{ table: a, fields: [{{ text: A }}, {field}] }}, {{ name: z, fields: [{{ text: Z }}, {total}] }}]"
    rows = 's,t\n"",2026-01-01 10:00:30\n"b ",2026-01-01 10:00:40\nb,2026-01-01 10:00:40\n'
    rawflow.call("run", small_job(rawflow, {"a": rows}, layout))
    rawflow.call("convert", "out/file.txt", "read/{@table}.csv", "--in=format=records", "--in=layout=layout.yaml")


def test_a_line_that_would_read_as_filler_fails_the_job(rawflow: Rawflow) -> None:
    layout, fill = "[{ table: a, fields: [{ column: n, width: 2 }] }]", {"multiple_of": 4, "text": "9"}
    rawflow.call("run", small_job(rawflow, {"a": "n\n97\n98\n99\n"}, layout, delimiter="", fill=fill), status=1)
    assert not written(rawflow)
