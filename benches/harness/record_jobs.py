"""rawflow's jobs for the multi-record files."""

from pathlib import Path

from harness.jobs import Job
from harness.layouts import HEADER_TAG, TEXT_FILE, TRAILER_TAG, WIDTHS, Record, layout_of, variant_of
from harness.sets import MONEY_SUM, Inputs


def write(inputs: Inputs, out: Path) -> Job:
    layout = layout_of(inputs)

    def source(record: Record) -> Job:
        return {"raw": {"path": inputs.raw_named(record.file), "sorted_by": record.order}}

    dialect = {"delimiter": ""} if variant_of(inputs).fixed else {}
    return {
        "sources": {"parents": source(layout.parent), "children": source(layout.child)},
        "sinks": {"output": {"records": {"path": out, "layout": _records(inputs, typed=False), **dialect}}},
    }


def read(inputs: Inputs, out: Path) -> Job:
    return {
        "sources": {"file": {"records": {"path": inputs.folder / TEXT_FILE, "layout": _records(inputs, typed=True)}}},
        "sinks": {"output": {"raw": {"from": "file.*", "path": out / "{@table}.arrow"}}},
    }


def _records(inputs: Inputs, typed: bool) -> list[Job]:
    layout, variant = layout_of(inputs), variant_of(inputs)

    def field(sql_type: str, **what: str) -> Job:
        width = {"width": WIDTHS[sql_type]} if variant.fixed else {}
        return {**what, **({"type": sql_type} if typed else {}), **width}

    def fields(record: Record) -> list[Job]:
        return [{"text": record.tag}, *(field(record.data.columns[name], column=name) for name in record.columns)]

    totals = [
        field("bigint", name="parent_count", total="count(parents)"),
        field("bigint", name="child_count", total="count(children)"),
        field(MONEY_SUM, name="child_sum", total=f"sum(children.{layout.amount})"),
    ]
    children = {
        "table": "children",
        "parent": [layout.child.key],
        "key": layout.child.order[1:],
        "fields": fields(layout.child),
        **({"orphans": "drop"} if layout.child.has_orphans else {}),
    }
    parents: Job = {
        "table": "parents",
        "key": layout.parent.order,
        "fields": fields(layout.parent) + totals[1:] * variant.groups,
        "children": [children],
    }
    header: Job = {"name": "header", "fields": [{"text": HEADER_TAG}, *totals]}
    trailer: Job = {"name": "trailer", "fields": [{"text": TRAILER_TAG}, *totals]}
    return [header] * variant.header + [parents] + [trailer] * variant.trailer
