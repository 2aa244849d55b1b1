"""The loads into a history table, whose key is the set's. Peers import this, as they do `sets`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.sets import Inputs

SECOND = "second"
"""The name of the second snapshot, as a raw file and as CSV."""
CHANGED = 0.01
GONE = 0.005
NEW = 0.005
"""Shares of the first snapshot's rows, in the second."""
DAYS = 365
CHANGED_DAILY = 0.0003


def second_csv(inputs: Inputs) -> Path:
    return inputs.folder / f"{SECOND}.csv"


def as_of(day: int) -> str:
    """The time of a load. The first is on day 0."""
    return f"{datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day):%Y-%m-%dT%H:%M:%SZ}"
