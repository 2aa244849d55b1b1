"""Formats the text inputs. Only the values that need it are quoted, as most producers do; pyarrow quotes all text."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

COPY_BYTES = 1 << 24
JSON_ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r"}
"""All that the data sets need."""


def write_csv(path: Path, table: pa.Table) -> None:
    header = pa.array([",".join(table.column_names)])
    write_lines(path, [header], map(csv_lines, table.to_batches()))


def write_quoted(path: Path, table: pa.Table) -> None:
    """Every value is quoted. A null stays bare, since quotes would make it empty text."""
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="all_valid"))


def copy_with_crlf(source: Path, path: Path) -> None:
    """Changes the ends of rows, and leaves the line ends within quotes."""
    with source.open("rb") as lines, path.open("wb") as file:
        quoted = False
        while block := lines.read(COPY_BYTES):
            data = np.frombuffer(block, np.uint8)
            quotes, ends = np.flatnonzero(data == ord('"')), np.flatnonzero(data == ord("\n"))
            file.write(np.insert(data, ends[np.searchsorted(quotes, ends) % 2 == quoted], ord("\r")).tobytes())
            quoted ^= len(quotes) % 2 == 1


def write_jsonl(path: Path, table: pa.Table) -> None:
    write_lines(path, map(_json_lines, table.to_batches()))


def write_lines(path: Path, *parts: Iterable[pa.Array]) -> None:
    with path.open("wb") as file:
        for lines in (lines for part in parts for lines in part if len(lines)):
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")


def csv_lines(batch: pa.RecordBatch) -> pa.Array:
    return pc.binary_join_element_wise(*map(_csv_field, batch.columns), ",", null_handling="replace")


def _json_lines(batch: pa.RecordBatch) -> pa.Array:
    members = (pc.binary_join_element_wise(f'"{name}"', _json_value(batch[name]), ":") for name in batch.schema.names)
    return pc.binary_join_element_wise("{", pc.binary_join_element_wise(*members, ","), "}", "")


def _json_value(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if column.type == pa.string() or pa.types.is_temporal(column.type):
        for character, escape in JSON_ESCAPES.items():
            text = pc.replace_substring(text, character, escape)
        text = pc.binary_join_element_wise('"', text, '"', "")
    return text.fill_null("null")


def _csv_field(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column.cast(pa.string())
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, '[",\r\n]'), quoted, column)
