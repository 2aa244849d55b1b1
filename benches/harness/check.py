"""Reads an output back with pyarrow and compares it with the expected table: names, values and row order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.json as json
import pyarrow.parquet as pq

from harness.arrow import read_raw
from harness.partitions import Partition

Check = Callable[[str, Path], None]
"""Given a contender's name and its output, raises `Disagreement` unless that is right."""


class Disagreement(Exception):
    """An output is not the expected table."""


@dataclass(frozen=True)
class Leeway:
    """How far the row order may differ from that of the expected table."""

    key: tuple[str, ...]
    """Columns that identify a row, and by which the expected table is sorted."""
    in_order: tuple[str, ...] = ()
    """Columns whose values must still come in the expected order."""


def check(path: Path, expected: pa.Table, leeway: Leeway | None) -> None:
    """Raises `Disagreement` unless the file holds `expected`, once cast to its types, with only that leeway."""
    try:
        actual = READERS[path.suffix](path, expected.schema)
    except (OSError, pa.ArrowException) as error:
        raise Disagreement(f"{path.name} cannot be read: {error}") from error
    compare_tables(actual, expected, leeway)


def check_files(folder: Path, partition: Partition, expected: pa.Table, leeway: Leeway | None) -> None:
    """The same for a folder with one file for each key, or with leeway several. `expected` is sorted by that key."""
    values, counts = expected[partition.key].value_counts().flatten()
    keys = values.cast(pa.string()).to_pylist()
    key_of = {file: Path(file.relative_to(folder).parts[0]).stem.rpartition("=")[2] for file in files_in(folder)}
    if strangers := set(key_of.values()) ^ set(keys):
        raise Disagreement(f"the key {min(strangers)} has rows and no file, or a file and no rows")
    if not leeway and len(key_of) != len(keys):
        raise Disagreement(f"there are {len(key_of)} files for {len(keys)} keys")
    rank = {key: place for place, key in enumerate(keys)}
    files = sorted(key_of, key=lambda file: rank[key_of[file]])
    try:
        actual, lengths = _read_all(files, partition.suffix, expected.schema)
    except (OSError, pa.ArrowException) as error:
        raise Disagreement(f"the files cannot be read: {error}") from error
    found = dict.fromkeys(keys, 0)
    for file, length in zip(files, lengths, strict=True):
        found[key_of[file]] += length
    for key, count in zip(keys, counts.to_pylist(), strict=True):
        if found[key] != count:
            raise Disagreement(f"the key {key} has {found[key]} rows, not {count}")
    compare_tables(actual, expected, leeway)


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _read_all(files: Sequence[Path], suffix: str, schema: pa.Schema) -> tuple[pa.Table, list[int]]:
    """The files' rows one after the other, and how many each has. Text, with a row to a line, is parsed as one file."""
    if suffix != "csv":
        tables = [READERS[f".{suffix}"](file, schema) for file in files]
        return pa.concat_tables(tables), list(map(len, tables))
    text, first_header, lengths = bytearray(), None, []
    for file in files:
        header, line_end, rows = file.read_bytes().partition(b"\n")
        if first_header is None:
            first_header = header
            text += header + line_end
        if header != first_header:
            raise Disagreement(f"{file} starts with {header!r}, not {first_header!r}")
        text += rows
        lengths.append(rows.count(b"\n"))
    return read_text(",", pa.BufferReader(text), schema), lengths


def compare_tables(actual: pa.Table, expected: pa.Table, leeway: Leeway | None) -> None:
    if actual.column_names != expected.column_names:
        raise Disagreement(f"the columns are {actual.column_names}, not {expected.column_names}")
    if len(actual) != len(expected):
        raise Disagreement(f"there are {len(actual)} rows, not {len(expected)}")
    order = None
    if leeway and not all(actual[name].equals(expected[name]) for name in leeway.key):
        for name in leeway.in_order:
            _compare(name, actual[name], expected[name], None)
        order = pc.sort_indices(actual, [(name, "ascending") for name in leeway.key])
    for name in expected.column_names:
        _compare(name, actual[name], expected[name], order)


def _compare(name: str, actual: pa.ChunkedArray, expected: pa.ChunkedArray, order: pa.Array | None) -> None:
    try:
        actual.validate(full=True)
        actual = _cast(actual, expected.type)
    except pa.ArrowException as error:
        raise Disagreement(f"{name} ({actual.type}) is not a valid {expected.type}: {error}") from error
    if order is not None:
        actual = actual.take(order)
    if not actual.equals(expected):
        same = pc.coalesce(pc.equal(actual, expected), pc.and_(actual.is_null(), expected.is_null()))
        row = pc.index(same, False).as_py()
        raise Disagreement(f"{name} in row {row + 1} is {actual[row].as_py()!r}, not {expected[row].as_py()!r}")


def _cast(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    # Direct casts to doubles and decimals may round; through text they are exact or refused.
    if column.type != wanted and (pa.types.is_floating(wanted) or pa.types.is_decimal(wanted)):
        column = column.cast(pa.string())
    return column.cast(wanted)


def read_text(delimiter: str, source: Path | pa.NativeFile, schema: pa.Schema) -> pa.Table:
    """A bare empty field is null and a quoted one is text. Timestamps may have `T` or a space, booleans be 1 or 0."""
    return csv.read_csv(
        source,
        parse_options=csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        convert_options=csv.ConvertOptions(
            column_types=schema, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    )


def _read_jsonl(path: Path, schema: pa.Schema) -> pa.Table:
    """Dates and timestamps stay text until they are compared. A decimal may be a number or a string."""
    types = {field.name: pa.string() if pa.types.is_temporal(field.type) else field.type for field in schema}
    return json.read_json(path, parse_options=json.ParseOptions(explicit_schema=pa.schema(types)))


def _read_parquet(path: Path, _schema: pa.Schema) -> pa.Table:
    file = pq.ParquetFile(path)
    if file.num_row_groups and (codec := file.metadata.row_group(0).column(0).compression) != "SNAPPY":
        raise Disagreement(f"the compression is {codec}, not SNAPPY")
    return file.read()


READERS: dict[str, Callable[[Path, pa.Schema], pa.Table]] = {
    ".arrow": lambda path, _schema: read_raw(path),
    ".csv": partial(read_text, ","),
    ".jsonl": _read_jsonl,
    ".parquet": _read_parquet,
    ".psv": partial(read_text, "|"),
}
