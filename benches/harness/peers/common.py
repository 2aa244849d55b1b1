"""What the peers that speak SQL share."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import pyarrow as pa


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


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
