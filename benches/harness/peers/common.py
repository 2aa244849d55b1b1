"""What the peers that speak SQL share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import pyarrow as pa

from harness.layouts import Layout, Record


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def glued_then_sorted(layout: Layout, line: Callable[[Record], str]) -> str:
    """The lines of a multi-record file, from the tables `parents` and `children`. `line` gives a record's text."""
    parent, child = layout.parent, layout.child
    parents = f"select {parent.key} as k, cast(0 as bigint) as n, {line(parent)} as line from parents"
    children = f"select {child.key} as k, {child.order[1]} as n, {line(child)} as line from {_with_parent(child)}"
    return f"select line from ({parents} union all {children}) order by k, n"


def sorted_then_glued(layout: Layout, line: Callable[[Record], str]) -> str:
    """The same, for an engine that keeps a subquery's order and has `union all by name`."""
    parent, child = layout.parent, layout.child
    parents = f"select {parent.key} as k, 0 as n, {', '.join(parent.columns)} from parents"
    children = f"select {child.key} as k, {child.order[1]} as n, {', '.join(child.columns)} from {_with_parent(child)}"
    rows = f"select * from ({parents} union all by name {children}) order by k, n"
    return f"select case when n = 0 then {line(parent)} else {line(child)} end from ({rows})"


def _with_parent(child: Record) -> str:
    return f"children where {child.key} is not null" if child.has_orphans else "children"


def concatenated(record: Record) -> str:
    """A record's text, where `concat` takes any type and skips nulls, and `||` gives null for a null."""
    quoted = """'"' || replace({}, '"', '""') || '"'"""
    fields = [quoted.format(name) if record.needs_quotes(name) else name for name in record.columns]
    return f"concat('{record.tag},', " + ", ',', ".join(fields) + ")"


def write_raw(out: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Writes an Arrow IPC file for an engine that cannot write an uncompressed one itself."""
    with pa.ipc.new_file(out, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_ahead(streams: Sequence[Iterable[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Chains the streams in order while a thread drains each, so that an engine never waits for the writer."""
    queues: list[SimpleQueue[pa.RecordBatch | None]] = [SimpleQueue() for _ in streams]

    def drain(index: int) -> None:
        try:
            for batch in streams[index]:
                queues[index].put(batch)
        finally:
            queues[index].put(None)

    with ThreadPoolExecutor(len(streams)) as pool:
        drains = [pool.submit(drain, index) for index in range(len(streams))]
        for queue, drained in zip(queues, drains, strict=True):
            while (batch := queue.get()) is not None:
                yield batch
            drained.result()
