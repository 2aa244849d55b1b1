"""Seeded raw files of any size for `budget`, written and checked a batch at a time."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from harness.arrow import BATCH_ROWS
from harness.check import Disagreement

CHILD_BYTES = 100
PARENT_BYTES = 40
CHILDREN_PER_PARENT = 4
INTEGER_BYTES = 8
OFFSET_BYTES = 4


def rows_in(gigabytes: float) -> int:
    return max(1, round(gigabytes * 1e9 / CHILD_BYTES))


def write_children(path: Path, rows: int, seed: int = 0, key_count: int | None = None) -> int:
    """Writes rows whose `k` is a random parent's, or one of `key_count`, and returns the total of `amount`."""
    rng = np.random.default_rng(seed)
    total = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal total
        for start in range(0, rows, BATCH_ROWS):
            ids = np.arange(start, min(start + BATCH_ROWS, rows))
            keys, amounts = rng.integers(0, key_count or _parents_of(rows), len(ids)), rng.integers(1, 10**6, len(ids))
            total += int(amounts.sum())
            labels = _text(rng, len(ids), CHILD_BYTES - 3 * INTEGER_BYTES - OFFSET_BYTES)
            yield pa.record_batch({"k": keys, "id": ids, "amount": amounts, "label": labels})

    _write(path, batches())
    return total


def write_parents(path: Path, children: int) -> None:
    """Writes one row for each key that so many children can have, in random order."""
    rng = np.random.default_rng(0)
    keys = rng.permutation(_parents_of(children))
    chunks = (keys[start : start + BATCH_ROWS] for start in range(0, len(keys), BATCH_ROWS))
    width = PARENT_BYTES - INTEGER_BYTES - OFFSET_BYTES
    _write(path, (pa.record_batch({"parent_k": k, "parent_label": _text(rng, len(k), width)}) for k in chunks))


def check(path: Path, total: int, in_order: bool) -> None:
    """Raises `Disagreement` unless `amount` adds up to `total` and, if `in_order`, `k` ascends."""
    found, last = 0, 0
    try:
        reader = pa.ipc.open_file(pa.memory_map(str(path)))
        for index in range(reader.num_record_batches):
            batch = reader.get_batch(index)
            found += int(batch["amount"].to_numpy().sum())
            keys = np.concatenate([[last], batch["k"].to_numpy()])
            if in_order and (keys[1:] < keys[:-1]).any():
                raise Disagreement(f"k is out of order in batch {index + 1}")
            last = keys[-1]
    except (OSError, KeyError, pa.ArrowException) as error:
        raise Disagreement(f"{path.name} cannot be read: {error}") from error
    if found != total:
        raise Disagreement(f"amount adds up to {found}, not {total}")


def check_files(folder: Path, rows: int, total: int) -> int:
    """Raises `Disagreement` unless each CSV file has all the rows of its `k`, in order. Returns how many there are."""
    found_rows, found_total, files = 0, 0, list(folder.iterdir())
    for file in files:
        try:
            lines = file.read_text().splitlines()[1:]
            keys, ids, amounts = zip(*(map(int, line.split(",")[:3]) for line in lines), strict=True)
        except (OSError, ValueError) as error:
            raise Disagreement(f"{file.name} cannot be read: {error}") from error
        if set(map(str, keys)) != {file.stem} or list(ids) != sorted(ids):
            raise Disagreement(f"{file.name} has rows of another key, or out of order")
        found_rows, found_total = found_rows + len(lines), found_total + sum(amounts)
    if (found_rows, found_total) != (rows, total):
        raise Disagreement(f"{found_rows} rows add up to {found_total}, not {rows} to {total}")
    return len(files)


def _parents_of(children: int) -> int:
    return max(1, children // CHILDREN_PER_PARENT)


def _text(rng: np.random.Generator, rows: int, width: int) -> pa.Array:
    letters = (np.frombuffer(rng.bytes(rows * width), np.uint8) & 15) + ord("a")
    offsets = np.arange(rows + 1, dtype=np.int32) * width
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(letters))


def _write(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    """Syncs the file, so that its write-back does not fall into a timed run."""
    first = next(batches)
    with path.open("wb") as file:
        with pa.ipc.new_file(file, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
        file.flush()
        os.fsync(file.fileno())
