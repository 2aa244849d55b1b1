"""Workbooks that XlsxWriter writes."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from random import Random
from typing import Any

import pyarrow as pa
import pytest
import xlsxwriter

from driver import Rawflow

Rows = Sequence[Sequence[Any]]

FORMATS: dict[type, str] = {date: "dd/mm/yyyy", datetime: "yyyy-mm-dd hh:mm:ss.000", time: "hh:mm:ss"}


def save(
    rawflow: Rawflow,
    sheets: dict[str, Rows],
    name: str = "in.xlsx",
    corner: tuple[int, int] = (0, 0),
    hidden: str = "",
    **options: bool,
) -> None:
    with xlsxwriter.Workbook(rawflow.folder / name, options) as book:
        formats = {kind: book.add_format({"num_format": pattern}) for kind, pattern in FORMATS.items()}
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            if title == hidden:
                sheet.hide()
            else:
                sheet.activate()
            for row, values in enumerate(rows, corner[0]):
                for column, value in enumerate(values, corner[1]):
                    sheet.write(row, column, value, formats.get(type(value)))


def read(rawflow: Rawflow, *options: str, path: str = "in.xlsx") -> tuple[list[list[Any]], str]:
    """The header and the rows, and what the run says."""
    said = rawflow.call("convert", path, "out.arrow", *(f"--in={option}" for option in options))
    table = rawflow.read("out.arrow")
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())], said


@pytest.mark.seeds(4)
def test_cells_keep_their_values(rawflow: Rawflow, rng: Random) -> None:
    def any_row(number: int) -> list[Any]:
        values = [
            rng.randrange(-(10**15), 10**15),
            Decimal(rng.randrange(-(10**9), 10**9)) / 100,
            rng.random() < 0.5,
            "t" + "".join(rng.choices('a ,;"\n\t<&é漢😀', k=rng.randrange(12))),
            f"{rng.randrange(1000):05}",
            date(1905, 1, 1) + timedelta(rng.randrange(60_000)),
            datetime(1990, 1, 1) + timedelta(milliseconds=rng.randrange(2**40)),
            time(rng.randrange(24), rng.randrange(60), rng.randrange(60)),
        ]
        return [number, *(value if rng.random() < 0.8 else None for value in values)]

    rows = [["id", "whole", "money", "flag", "text", "code", "day", "moment", "time"], *map(any_row, range(500))]
    corner = (rng.randrange(3), rng.randrange(3))
    # With constant memory, strings stand in their cells and not in a shared list.
    save(rawflow, {"S": rows}, corner=corner, date_1904=rng.random() < 0.5, constant_memory=rng.random() < 0.5)
    assert read(rawflow)[0] == rows


def test_sheet_chooses_by_name_or_number(rawflow: Rawflow) -> None:
    save(rawflow, {name: [["name"], [name]] for name in ["Hidden", "First", "Second"]}, hidden="Hidden")
    rows, said = read(rawflow)
    assert rows[1] == ["First"]
    assert "notice" in said and "`sheet`" in said
    for sheet, name in [("Second", "Second"), ("second", "Second"), ("3", "Second"), ("Hidden", "Hidden")]:
        rows, said = read(rawflow, f"sheet={sheet}")
        assert rows[1] == [name]
        assert "notice" not in said
    assert "Second" in rawflow.call("convert", "in.xlsx", "-", "--in=sheet=Other", status=1)


def test_a_name_comes_before_a_number(rawflow: Rawflow) -> None:
    save(rawflow, {"2": [["a"], ["named"]], "Other": [["a"], ["second"]]})
    assert read(rawflow, "sheet=2")[0][1] == ["named"]


def test_title_empty_rows_and_footer(rawflow: Rawflow) -> None:
    save(rawflow, {"S": [["Sales"], [], [" a ", "b"], [1, 2], [], [3, 4], ["Total", 6]]})
    rows, said = read(rawflow, "skip_footer=1")
    assert rows == [["a", "b"], [1, 2], [3, 4]]
    assert "skipped the title" in said
    assert "read 2 rows, skipped 1" in said
    rows, _ = read(rawflow, "skip_rows=3", "skip_footer=1", "header=false", "keep_empty_rows=true")
    assert rows == [["column_1", "column_2"], [1, 2], [None, None], [3, 4]]


def test_a_bad_cell_is_named_by_its_row_in_the_sheet(rawflow: Rawflow) -> None:
    save(rawflow, {"S": [["n", "note"], [1, "two\nlines"], ["x", "bad"], [3, "good"]]}, corner=(2, 0))
    assert "in.xlsx:5" in rawflow.call("convert", "in.xlsx", "out.arrow", "--in=columns={n: int}", status=1)
    rows, said = read(rawflow, "columns={n: int}", "rejects=rejects.arrow")
    assert rows[1:] == [[1, "two\nlines"], [3, "good"]]
    assert "read 2 rows, rejected 1" in said
    [rejected] = rawflow.read("rejects.arrow").to_pylist()
    assert (rejected["file"], rejected["line"], rejected["column"]) == ("in.xlsx", 5, "n")


def test_formulas_give_their_saved_results(rawflow: Rawflow) -> None:
    with xlsxwriter.Workbook(rawflow.folder / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["number", "text", "error"])
        for column, (formula, result) in enumerate([("=1+1", 2), ('="a"&"b"', "ab"), ("=1/0", "#DIV/0!")]):
            sheet.write_formula(1, column, formula, None, result)
    assert read(rawflow)[0][1] == [2, "ab", "#DIV/0!"]
    assert "#DIV/0!" in rawflow.call("convert", "in.xlsx", "out.arrow", "--in=columns={error: double}", status=1)


def test_declared_types_are_exact_or_refused(rawflow: Rawflow) -> None:
    save(rawflow, {"S": [["id", "total"], [7, 19.95]]})
    assert read(rawflow, "columns={id: text, total: 'decimal(12,3)'}")[0][1] == ["7", Decimal("19.950")]
    assert rawflow.read("out.arrow").schema.types == [pa.string(), pa.decimal128(12, 3)]
    assert "19.95" in rawflow.call("convert", "in.xlsx", "out.arrow", "--in=columns={total: 'decimal(12,1)'}", status=1)


def test_workbooks_align_by_name(rawflow: Rawflow) -> None:
    save(rawflow, {"S": [["a", "b"], [1, "x"]]}, "1.xlsx")
    save(rawflow, {"T": [["B", "a"], ["y", 2.5]]}, "2.xlsx")
    rows, _ = read(rawflow, "file_column=file", path="*.xlsx")
    assert rows == [["a", "b", "file"], [1, "x", "1.xlsx"], [Decimal("2.5"), "y", "2.xlsx"]]


@pytest.mark.seeds(4)
def test_a_cut_workbook_is_refused(rawflow: Rawflow, rng: Random) -> None:
    save(rawflow, {"S": [["n"], *([number] for number in range(1000))]})
    whole = (rawflow.folder / "in.xlsx").read_bytes()
    (rawflow.folder / "in.xlsx").write_bytes(whole[: rng.randrange(1, len(whole) - 22)])
    assert "not a whole workbook" in rawflow.call("convert", "in.xlsx", "out.arrow", status=1)
    assert not (rawflow.folder / "out.arrow").exists()
    assert not rawflow.litter()


def test_a_formula_needs_a_saved_result(rawflow: Rawflow) -> None:
    with xlsxwriter.Workbook(rawflow.folder / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write(1, 0, 1)
        sheet.write_formula(1, 1, "=A2*2", None, "")
    said = rawflow.call("convert", "in.xlsx", "out.arrow", status=1)
    assert "the formula in row 2, column 2 has no saved result" in said


def test_an_absent_cell_is_null_beside_a_null_value(rawflow: Rawflow) -> None:
    save(rawflow, {"t": [["a", "b", "c"], ["x", "n/a", 1e20], ["y", None, 1], ["z", "text", 2]]})
    assert read(rawflow, "null_value=n/a")[0][1:] == [["x", None, 1e20], ["y", None, 1.0], ["z", "text", 2.0]]
