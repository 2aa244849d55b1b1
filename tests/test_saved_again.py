"""The manual's examples give the same outputs when their inputs are saved again as people and spreadsheets do."""

import csv
import io
import re
import shutil
from collections.abc import Callable
from datetime import date
from pathlib import Path

import pytest

from driver import Rawflow

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
# The partner's job states its dialect, so only its bytes and its header may change.
DETECTED = ["bai2", "nacha", "orders", "sales_orders"]

Rows = list[list[str]]
Files = dict[str, bytes]
Save = Callable[[str], str | bytes]


def rows_of(text: str) -> Rows:
    return list(csv.reader(io.StringIO(text)))


def text_of(rows: Rows, delimiter: str = ",", end: str = "\n") -> str:
    def field(value: str) -> str:
        return '"' + value.replace('"', '""') + '"' if {delimiter, '"', "\n"} & set(value) else value

    return "".join(delimiter.join(map(field, row)) + end for row in rows)


def with_rows(change: Callable[[Rows], Rows] = list, delimiter: str = ",", end: str = "\n") -> Callable[[str], str]:
    return lambda text: text_of(change(rows_of(text)), delimiter, end)


def with_values(pattern: str, spell: Callable[[str], str], delimiter: str = ",") -> Callable[[str], str]:
    return with_rows(
        lambda rows: [[spell(value) if re.fullmatch(pattern, value) else value for value in row] for row in rows],
        delimiter,
    )


def with_amounts(thousands: str, point: str, delimiter: str = ",") -> Callable[[str], str]:
    def spell(amount: str) -> str:
        return re.sub(r"(?<=\d)(?=(\d{3})+\.)", "_", amount).replace(".", point).replace("_", thousands)

    return with_values(r"-?\d+\.\d+", spell, delimiter)


def with_dates(pattern: str) -> Callable[[str], str]:
    return with_values(r"\d{4}-\d\d-\d\d", lambda day: pattern.format(date.fromisoformat(day)))


def with_header(spell: Callable[[str], str]) -> Callable[[str], str]:
    return with_rows(lambda rows: [[spell(name) for name in rows[0]], *rows[1:]])


def in_charset(charset: str) -> Save:
    return lambda text: f"\ufeff{text}".encode(charset)


def as_german_spreadsheet(text: str) -> bytes:
    rows = rows_of(with_amounts(".", ",")(with_dates("{:%d %b %Y}")(text)))
    empty = [""] * len(rows[0])
    return ("sep=;\r\n" + text_of([["Export", *empty[1:]], empty, *rows, empty], ";", "\r\n")).encode("utf-8-sig")


BYTES: dict[str, Save] = {
    "bom": in_charset("utf-8"),
    "utf_16_le": in_charset("utf-16-le"),
    "utf_16_be": in_charset("utf-16-be"),
    "no_final_line_end": lambda text: text.removesuffix("\n"),
}

WAYS: dict[str, Save] = BYTES | {
    "crlf": with_rows(end="\r\n"),
    "cr": with_rows(end="\r"),
    "semicolons": with_rows(delimiter=";"),
    "tabs": with_rows(delimiter="\t"),
    "pipes": with_rows(delimiter="|"),
    "sep_line": lambda text: "sep=;\n" + text_of(rows_of(text), ";"),
    "decimal_commas": with_amounts("", ",", ";"),
    "quoted_decimal_commas": with_amounts("", ","),
    "thousands_commas": with_amounts(",", "."),
    "thousands_points": with_amounts(".", ",", ";"),
    "thousands_spaces": with_amounts("\u00a0", ",", ";"),
    "thousands_apostrophes": with_amounts("'", "."),
    "year_first": with_dates("{0.year}/{0.month}/{0.day}"),
    "month_abbreviated": with_dates("{:%d-%b-%Y}"),
    "month_in_full": with_dates("{0:%B} {0.day}, {0.year}"),
    "padded_header": with_header(" {} ".format),
    "title": lambda text: "Export of March\n\n" + text,
    "title_in_a_cell": with_rows(lambda rows: [["Export"] + [""] * (len(rows[0]) - 1), [""] * len(rows[0]), *rows]),
    "blank_lines": with_rows(lambda rows: [[], *rows[:2], [], *rows[2:], [], []]),
    "rows_of_delimiters": with_rows(lambda rows: [*rows[:2], [""] * len(rows[0]), *rows[2:], [""] * len(rows[0])]),
    "trailing_delimiters": with_rows(end=",\n"),
    "trailing_delimiters_below_the_header": with_rows(lambda rows: [rows[0], *([*row, ""] for row in rows[1:])]),
    "german_spreadsheet": as_german_spreadsheet,
}

NUMERIC_DATES = {"points": "{:%d.%m.%Y}", "day_first": "{:%d/%m/%Y}", "month_first": "{0.month}/{0.day}/{0.year}"}


def save_again(rawflow: Rawflow, example: str, save: Save) -> None:
    shutil.copytree(EXAMPLES / example, rawflow.folder / example, ignore=shutil.ignore_patterns("out", "expected"))
    for path in (rawflow.folder / example / "in").iterdir():
        saved = save(path.read_text(encoding="utf-8"))
        path.write_bytes(saved.encode() if isinstance(saved, str) else saved)


def give_option(rawflow: Rawflow, example: str, option: str) -> None:
    """Adds it to every source of the job."""
    job = rawflow.folder / example / "job.yaml"
    text = re.sub(r"(\{ )(path: in/)", rf"\1{option}, \2", job.read_text())
    job.write_text(re.sub(r"(\n +)(path: in/)", rf"\1{option}\1\2", text))


def expected(*examples: str) -> Files:
    paths = [(example, path) for example in examples for path in (EXAMPLES / example / "expected").iterdir()]
    return {f"{example}/out/{path.name}": path.read_bytes() for example, path in paths}


def expected_of_rows(*examples: str) -> Files:
    """Saving rows again, as a spreadsheet does, leaves no difference between empty text and null."""
    return {name: text.replace(b',""\n', b",\n") for name, text in expected(*examples).items()}


def outputs(rawflow: Rawflow, *examples: str) -> Files:
    rawflow.call("run", *(f"{example}/job.yaml" for example in examples))
    return {name: (rawflow.folder / name).read_bytes() for name in expected(*examples)}


@pytest.mark.parametrize("way", WAYS)
def test_same_outputs(rawflow: Rawflow, way: str) -> None:
    for example in DETECTED:
        save_again(rawflow, example, lambda text: WAYS[way](text_of(rows_of(text))))
    assert outputs(rawflow, *DETECTED) == expected_of_rows(*DETECTED)


@pytest.mark.parametrize("way", [*BYTES, "crlf", "cr", "trailing_delimiters"])
def test_a_stated_dialect(rawflow: Rawflow, way: str) -> None:
    end = {"crlf": "\r\n", "cr": "\r", "trailing_delimiters": ";\n"}.get(way, "\n")
    save_again(rawflow, "partner", BYTES.get(way, lambda text: text.replace("\n", end)))
    assert outputs(rawflow, "partner") == expected("partner")


def test_a_header_in_capitals_changes_only_headers(rawflow: Rawflow) -> None:
    for example in DETECTED:
        save_again(rawflow, example, with_header(str.upper))
    found = outputs(rawflow, *DETECTED)
    for name, text in expected_of_rows(*DETECTED).items():
        header = text.index(b"\n") if name.endswith((".csv", ".tsv")) else 0
        assert found[name][:header].lower() + found[name][header:] == text


@pytest.mark.parametrize("way", NUMERIC_DATES)
def test_dates_that_fit_one_order(rawflow: Rawflow, way: str) -> None:
    examples = ["orders", "sales_orders"]
    for example in examples:
        save_again(rawflow, example, with_dates(NUMERIC_DATES[way]))
    assert outputs(rawflow, *examples) == expected_of_rows(*examples)


def notice_of_copying(rawflow: Rawflow, path: str) -> str:
    """Requires that every value is written as it was read."""
    notice = rawflow.call("convert", path, "copy.csv", "--quiet")
    assert (rawflow.folder / "copy.csv").read_bytes() == (rawflow.folder / path).read_bytes()
    return notice


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y"], ids=["day_first", "month_first"])
def test_dates_that_fit_both_orders_stay_text(rawflow: Rawflow, pattern: str) -> None:
    save_again(rawflow, "nacha", with_dates(f"{{:{pattern}}}"))
    assert re.search("notice: .*`date_format`", notice_of_copying(rawflow, "nacha/in/batches.csv"))
    give_option(rawflow, "nacha", f'date_format: "{pattern}"')
    assert outputs(rawflow, "nacha") == expected("nacha")


def test_numbers_that_fit_both_readings_stay_text(rawflow: Rawflow) -> None:
    save_again(rawflow, "sales_orders", with_values(r"\d{4}", lambda number: f"{int(number):,}"))
    assert re.search("notice: .*`decimal_point`", notice_of_copying(rawflow, "sales_orders/in/orders.csv"))
    give_option(rawflow, "sales_orders", 'decimal_point: "."')
    assert outputs(rawflow, "sales_orders") == expected("sales_orders")


@pytest.mark.parametrize("charset", ["windows-1252", "utf-16le"])
def test_a_charset_is_never_guessed(rawflow: Rawflow, charset: str) -> None:
    save_again(rawflow, "orders", lambda text: text.encode(charset))
    assert "`charset`" in rawflow.call("run", "orders/job.yaml", status=1)
    give_option(rawflow, "orders", f"charset: {charset}")
    assert outputs(rawflow, "orders") == expected("orders")


def test_repeated_and_empty_names_become_distinct(rawflow: Rawflow) -> None:
    more = with_rows(lambda rows: [[*rows[0], "", rows[0][0]], *([*row, "a", "b"] for row in rows[1:])])
    save_again(rawflow, "sales_orders", more)
    assert outputs(rawflow, "sales_orders") == expected("sales_orders")
    header = rawflow.call("convert", "sales_orders/in/orders.csv", "-").splitlines()[0]
    assert header == "id,ordered_on,customer,column_4,id_5"
