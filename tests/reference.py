"""What the answers should be. DuckDB picks and orders row numbers, so that no value passes through its types."""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

import duckdb
import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Key:
    column: str
    suffix: str = ""

    def __str__(self) -> str:
        """As both a job and SQL spell it."""
        return self.column + self.suffix


def any_keys(rng: Random, columns: Iterable[str]) -> list[Key]:
    suffixes = ["", "", " desc", " nulls first", " desc nulls last"]
    return [Key(column, rng.choice(suffixes)) for column in columns]


def spelt(keys: Iterable[Key]) -> list[str]:
    return [str(key) for key in keys]


def query(sql: str, **tables: pa.Table) -> pa.Table:
    with duckdb.connect(config={"default_null_order": "nulls_last_on_asc_first_on_desc", "threads": 2}) as database:
        for name, rows in tables.items():
            database.register("given", rows)
            database.execute(f"create table {name} as from given")
        return database.sql(sql).to_arrow_table()


def numbered(rows: pa.Table, columns: Iterable[str]) -> pa.Table:
    return rows.select(list(columns)).append_column("n", pa.array(np.arange(len(rows))))


def bits(values: pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks().view(pa.type_for_alias(f"int{values.type.bit_width}"))


def in_total_order(values: pa.ChunkedArray) -> pa.Array:
    """Integers that are ordered as IEEE 754 orders these floats."""
    whole = bits(values).fill_null(0).to_numpy()
    return pa.array(np.where(whole < 0, whole ^ np.iinfo(whole.dtype).max, whole), mask=np.array(values.is_null()))


def sort(rows: pa.Table, keys: list[Key], distinct: bool = False, total_order: bool = False) -> pa.Table:
    """A stable sort. `total_order` tells -0.0 from 0.0 and one NaN from another, as rawflow's SQL does."""
    names = [key.column for key in keys]
    given = numbered(rows, names)
    for place, values in enumerate(given.columns):
        if total_order and pa.types.is_floating(values.type):
            given = given.set_column(place, names[place], in_total_order(values))
    firsts = f"where n in (select min(n) from t group by {', '.join(names)})" if distinct else ""
    return rows.take(query(f"select n from t {firsts} order by {', '.join(spelt(keys))}, n", t=given)["n"])


def assert_same(actual: pa.Table, expected: pa.Table) -> None:
    """Requires the same names, types and values in the same order, and floats bit for bit."""
    assert actual.column_names == expected.column_names
    assert len(actual) == len(expected)
    assert actual.schema.types == expected.schema.types
    for name, got, wanted in zip(actual.column_names, actual.columns, expected.columns, strict=True):
        if pa.types.is_floating(wanted.type):
            got, wanted = bits(got), bits(wanted)
        if not got.equals(wanted):
            row = next(row for row in range(len(got)) if got[row] != wanted[row])
            raise AssertionError(f"{name} is {got[row]!r} in row {row}, and should be {wanted[row]!r}")


def assert_answers(actual: pa.Table, sql: str, ordered: bool, **tables: pa.Table) -> None:
    """Requires the values that DuckDB gives for a query, whose names and types may differ."""
    print(sql)  # Shown if the test fails.
    expected = query(sql, **tables)
    names = [f"column {place + 1}" for place in range(expected.num_columns)]
    actual = actual.rename_columns(names)
    expected = expected.rename_columns(names).cast(pa.schema(zip(names, actual.schema.types, strict=True)))
    if not ordered:
        actual, expected = (rows.sort_by([(name, "ascending") for name in names]) for rows in (actual, expected))
    assert_same(actual, expected)
