"""What a multi-record file must hold. It is compared by value, so contenders may quote and spell as they like."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from harness import text
from harness.arrow import TYPES, read_raw
from harness.check import Check, Disagreement, check, compare_tables, read_text
from harness.layouts import HEADER_TAG, TEXT_FILE, TRAILER_TAG, WIDTHS, layout_of, variant_of
from harness.sets import MONEY_SUM, Inputs

SUM = TYPES[MONEY_SUM]
CHUNK_LINES = 65_536


@dataclass(frozen=True)
class Contents:
    tags: NDArray[np.uint8]
    """The first byte of each record, in the file's order."""
    tables: dict[str, pa.Table]
    """For each tag, the other fields of its records."""


def write(inputs: Inputs, path: Path) -> None:
    contents = _contents(inputs)
    lines = [
        pc.binary_join_element_wise(tag, text.csv_lines(batch), ",")
        for tag, table in contents.tables.items()
        for batch in table.to_batches()
    ]
    places = np.concatenate([np.flatnonzero(contents.tags == ord(tag)) for tag in contents.tables])
    by_tag, order = pa.concat_arrays([part.cast(pa.large_string()) for part in lines]), np.argsort(places)
    chunks = (order[start : start + CHUNK_LINES] for start in range(0, len(order), CHUNK_LINES))
    text.write_lines(path, (by_tag.take(chunk).cast(pa.string()) for chunk in chunks))


def check_written(inputs: Inputs) -> Check:
    return partial(_check_file, _contents(inputs), variant_of(inputs).fixed)


def check_read(inputs: Inputs) -> Check:
    """The raw files have the records' fields, each one's line, and its parent's."""
    layout, contents = layout_of(inputs), _contents(inputs)
    line_ends = pc.count_substring(_split(inputs.folder / TEXT_FILE), "\n").to_numpy().astype(np.int64)
    lines = line_ends.cumsum() - line_ends + 1
    parent_lines = np.maximum.accumulate(np.where(contents.tags == ord(layout.parent.tag), lines, 0))
    expected = {}
    for name, tag in {"parents": layout.parent.tag, "children": layout.child.tag, "trailer": TRAILER_TAG}.items():
        own, table = contents.tags == ord(tag), contents.tables[tag]
        above = pa.array(parent_lines[own]) if name == "children" else pa.nulls(len(table), pa.int64())
        expected[name] = table.append_column("_line", pa.array(lines[own])).append_column("_parent_line", above)

    def check_tables(_contender: str, folder: Path) -> None:
        for name, table in expected.items():
            check(folder / f"{name}.arrow", table, None)

    return check_tables


def _contents(inputs: Inputs) -> Contents:
    layout, variant = layout_of(inputs), variant_of(inputs)
    parent, child = layout.parent, layout.child
    parents, children = (read_raw(inputs.raw_named(it.file)).select(it.columns) for it in (parent, child))
    children = children.filter(children[child.key].is_valid())

    tags = np.full(len(parents) + len(children), ord(child.tag), np.uint8)
    children_before = np.searchsorted(children[child.key].to_numpy(), parents[parent.key].to_numpy())
    tags[children_before + np.arange(len(parents))] = ord(parent.tag)
    if variant.groups:
        groups = children.group_by(child.key).aggregate([([], "count_all"), (layout.amount, "sum")])
        groups = groups.take(pc.index_in(parents[parent.key], groups[child.key]))
        parents = parents.append_column("child_count", groups["count_all"].fill_null(0))
        parents = parents.append_column("child_sum", groups[f"{layout.amount}_sum"].cast(SUM).fill_null(0))

    tables = {parent.tag: parents, child.tag: children}
    total = pa.array([pc.sum(children[layout.amount]).as_py()], SUM)
    totals = pa.table({"parent_count": [len(parents)], "child_count": [len(children)], "child_sum": total})
    if variant.header:
        tags, tables[HEADER_TAG] = np.insert(tags, 0, ord(HEADER_TAG)), totals
    if variant.trailer:
        tags, tables[TRAILER_TAG] = np.insert(tags, len(tags), ord(TRAILER_TAG)), totals
    return Contents(tags, tables)


def _check_file(expected: Contents, fixed: bool, _contender: str, path: Path) -> None:
    try:
        records = _split(path)
        if len(records) != len(expected.tags):
            raise Disagreement(f"there are {len(records)} records, not {len(expected.tags)}")
        for tag, table in expected.tables.items():
            own = expected.tags == ord(tag)
            tagged = pc.starts_with(records, tag if fixed else f"{tag},").to_numpy(zero_copy_only=False)
            if len(wrong := np.flatnonzero(own & ~tagged)):
                raise Disagreement(f"record {wrong[0] + 1} is {records[wrong[0]].as_py()!r}, not one with tag {tag}")
            parse = _parse_fixed if fixed else _parse_delimited
            compare_tables(parse(records.filter(own), table.schema), table, None)
    except (OSError, pa.ArrowException) as error:
        raise Disagreement(f"{path.name} cannot be read: {error}") from error


def _split(path: Path) -> pa.Array:
    """The records, each with its line end. One that follows an odd number of quotes is part of a value."""
    data = np.fromfile(path, np.uint8)
    line_ends, quotes = np.flatnonzero(data == ord("\n")), np.flatnonzero(data == ord('"'))
    offsets = np.concatenate([[0], line_ends[np.searchsorted(quotes, line_ends) % 2 == 0] + 1])
    if offsets[-1] != len(data):
        raise Disagreement(f"the last record of {path.name} does not end")
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _parse_delimited(records: pa.Array, schema: pa.Schema) -> pa.Table:
    header = pa.array([",".join(["tag", *schema.names]).encode() + b"\n"], records.type)
    lines = pa.concat_arrays([header, records])
    size = pc.sum(pc.binary_length(lines)).as_py()
    return read_text(",", pa.BufferReader(lines.buffers()[2][:size]), schema).drop_columns("tag")


def _parse_fixed(records: pa.Array, schema: pa.Schema) -> pa.Table:
    widths = {TYPES[sql_type]: width for sql_type, width in WIDTHS.items()}
    columns, start = {}, 1
    for field in schema:
        end = start + widths[field.type]
        values = pc.ascii_rtrim(pc.binary_slice(records, start, end).cast(pa.string()), " ")
        columns[field.name], start = pc.if_else(pc.equal(values, ""), None, values).cast(field.type), end
    if not pc.all(pc.equal(pc.binary_length(records), start + 1)).as_py():
        raise Disagreement(f"a record with {schema.names[0]} is not {start} bytes wide")
    return pa.table(columns)
