"""Seeded rows with what TPC-H lacks: nulls, escapes, line ends, several scripts, doubles, timestamps and long text.

There is no empty text. DataFusion's CSV reader and writer cannot tell it from null, and the data should not
disqualify a peer.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.arrow import schema_of
from harness.sets import MIXED

SEED = 20260101
CHUNK_ROWS = 65_536

FIRST_NAMES = ("Anna", "James", "Priya", "Omar", "Mary", "Tom", "Zoë", "José", "Søren", "Łucja", "Дмитрий", "美咲")
LAST_NAMES = ("Smith", "Patel", "Jones", "O'Brien", "Lee, Jr.", "Okafor", "Müller", "Nguyễn", "Παππάς", "حداد", "김")
COUNTRIES = ("BR", "CA", "CN", "DE", "EG", "FR", "GB", "GR", "IN", "JP", "KR", "MX", "PL", "SE", "US", "VN")
PLAIN = (
    *("the", "a", "of", "to", "and", "was", "for", "not", "order", "parcel", "invoice", "customer", "delivery"),
    *("warehouse", "returned", "payment", "received", "address", "changed", "before", "after", "weekend", "called"),
    *("replacement", "confirmed", "damaged", "pending", "approved", "shipment", "account", "balance", "tomorrow"),
)
FOREIGN = ("café", "größer", "mañana", "доставка", "注文", "配送済み", "شكرا", "📦")
AWKWARD = ("late,", "however,", '"urgent"', '27"', "in|out", "C:\\in")
LINE_ENDS = ("done.\nNext", "thanks.\r\nRegards")
NOTE_WORDS = PLAIN * 4 + FOREIGN + AWKWARD * 3 + LINE_ENDS
BODY_WORDS = PLAIN * 20 + FOREIGN + AWKWARD


def batches(rows: int) -> Iterator[pa.RecordBatch]:
    rng = np.random.default_rng(SEED)
    for start in range(0, rows, CHUNK_ROWS):
        yield _batch(rng, start, min(CHUNK_ROWS, rows - start))


def _batch(rng: np.random.Generator, start: int, rows: int) -> pa.RecordBatch:
    def with_nulls(share: float, values: object) -> pa.Array:
        return pc.if_else(rng.random(rows) < share, None, pa.array(values))

    cents = pa.array((rng.lognormal(8, 2, rows) * rng.choice([1, -1], rows, p=[0.95, 0.05])).astype(np.int64))
    columns = {
        "id": np.arange(start + 1, start + rows + 1),
        "account_id": with_nulls(0.05, rng.integers(1, 10**12, rows)),
        "name": pc.binary_join_element_wise(_pick(rng, FIRST_NAMES, rows), _pick(rng, LAST_NAMES, rows), " "),
        "country": _pick(rng, COUNTRIES, rows),
        "note": with_nulls(0.3, _sentences(rng, NOTE_WORDS, rows, 2, 9)),
        "quantity": with_nulls(0.1, rng.integers(0, 1000, rows)),
        "amount": with_nulls(0.02, pc.multiply(cents.cast(pa.decimal128(19, 0)), Decimal("0.01"))),
        "rating": with_nulls(0.2, rng.integers(0, 501, rows) / 100),
        "score": rng.normal(0, 1000, rows),
        "active": with_nulls(0.05, rng.random(rows) < 0.7),
        "born_on": with_nulls(0.1, np.datetime64("1940-01-01") + rng.integers(0, 25_000, rows)),
        "seen_at": np.datetime64("2020-01-01", "us") + rng.integers(0, 6 * 365 * 86_400 * 10**6, rows),
        "body": _sentences(rng, BODY_WORDS, rows, 20, 56),
    }
    return pa.record_batch(columns).cast(schema_of(MIXED))


def _pick(rng: np.random.Generator, choices: Sequence[str], count: int) -> pa.Array:
    return pa.array(choices).take(rng.integers(0, len(choices), count))


def _sentences(rng: np.random.Generator, words: Sequence[str], rows: int, fewest: int, most: int) -> pa.Array:
    offsets = np.concatenate([[0], rng.integers(fewest, most + 1, rows).cumsum()])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, _pick(rng, words, int(offsets[-1]))), " ")
