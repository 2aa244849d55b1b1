"""Formats the text inputs. Only the values that need it are quoted, as most producers do; pyarrow quotes all text."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc


def write_csv(path: Path, table: pa.Table) -> None:
    header = pa.array([",".join(table.column_names)])
    write_lines(path, [header], map(csv_lines, table.to_batches()))


def write_lines(path: Path, *parts: Iterable[pa.Array]) -> None:
    with path.open("wb") as file:
        for lines in (lines for part in parts for lines in part if len(lines)):
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")


def csv_lines(batch: pa.RecordBatch) -> pa.Array:
    return pc.binary_join_element_wise(*map(_csv_field, batch.columns), ",", null_handling="replace")


def _csv_field(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column.cast(pa.string())
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, '[",\r\n]'), quoted, column)
