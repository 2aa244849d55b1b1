"""SQL may use the order of raw files, and must never infer from it an order that the rows do not have."""

from random import Random

import pyarrow as pa
import pytest

import reference
import tables
from driver import Rawflow, any_limits
from reference import Key, any_keys, assert_answers, assert_same, spelt

# Each selects only what it orders by, so that ties cannot be told apart and no key is added to break them.
ORDERED = [
    *(
        f"select {value} as x from t order by x{{way}}"
        for value in [
            "k",
            "g",
            "-k",
            "k + 1",
            "5 - k",
            "k * -2",
            "k + g",
            "abs(k)",
            "k > 0",
            "coalesce(k, 0)",
            "cast(k as bigint)",
            "cast(k as text)",
            "cast(k as boolean)",
            "try_cast(k as tinyint)",
        ]
    ),
    "select k, g from t order by k{way}, g{way}",
    "select g, k from t order by g{way}, k{way}",
    "select k, id from t order by k{way}, id desc",
    "select k > 0 as x, g from t order by x{way}, g",
    "select floor(k / 64e0) as x, g from t order by x{way}, g",
    "select g from t where k = 0 order by g{way}",
    "select g from t where k in (0, 1) order by g{way}",
    "select g from t where k = 0 or k is null order by g{way}",
    "select k from t order by k{way} limit 50 offset 20",
    "select k from (select k from t order by k desc limit 3000) order by k{way}",
    "select k from (select k from t union all select k from t where g > 0) order by k{way}",
    "select x from (select 1 as c, k as x from t union all select 1, g from t) order by c, x{way}",
    "select k, count(*) from t group by k order by k{way}",
    "select distinct g from t order by g{way}",
    "select k, max(g) over (partition by k order by id) as x from t order by k, x",
    "select k, min(g) over (partition by k order by id) as x from t order by k, x desc nulls last",
]

UNORDERED = [
    "select g, count(*), min(k), max(k) from t group by g",
    "select min(k), max(k), count(distinct k) from t",
    "select id, rank() over (order by k{way}) from t",
    "select id, count(*) over (partition by g order by id{way}) from t where g = 1",
    "select id, sum(g) over (partition by k order by g{way}) from t",
    "select id, dense_rank() over (partition by g order by k{way}), count(*) over (partition by k) from t",
]

WORDS = ["apple", "Apple", "APPLE", "Äpfel", "banana", "Banana", "_x", "Zebra", "zebra", "éclair", ""]


def sorted_files(rawflow: Rawflow, rng: Random, rows: pa.Table, sort_by: list[object]) -> str:
    """Spreads the rows over files and runs, and returns a table expression that reads them all."""
    for number, part in enumerate(tables.split(rng, rows, rng.randint(1, 3))):
        rawflow.write_sorted(f"t{number}.arrow", tables.split(rng, part, rng.randint(1, 3)), sort_by)
    return "'t?.arrow' t"


def answer(rawflow: Rawflow, rng: Random, sql: str, files: str) -> pa.Table:
    rawflow.call("sql", sql.replace("from t", f"from {files}"), "-o", "out.arrow", *any_limits(rng))
    return rawflow.read("out.arrow")


@pytest.mark.seeds(2)
@pytest.mark.parametrize("way", ["", " desc", " nulls first", " desc nulls last"])
def test_queries_that_resemble_the_stored_order(rawflow: Rawflow, rng: Random, way: str) -> None:
    pools = {"k": tables.pool(rng, "int16", 200).cast(pa.int32()), "g": pa.array(range(-3, 4))}
    count = 4000 * tables.SCALE
    rows = pa.table({name: tables.column(rng, values, count, nulls=0.05) for name, values in pools.items()})
    rows = rows.append_column("id", pa.array(range(count)))
    files = sorted_files(rawflow, rng, rows, [f"k{way}", "g"])
    for template in ORDERED + UNORDERED:
        sql = template.format(way=rng.choice([way, way, "", " desc", " nulls first", " desc nulls last"]))
        assert_answers(answer(rawflow, rng, sql, files), sql, ordered=template in ORDERED, t=rows)


@pytest.mark.seeds(6)
def test_files_and_runs_are_read_as_one_stable_order(rawflow: Rawflow, rng: Random) -> None:
    pools = tables.key_pools(rng, rng.choice(list(tables.KEYS)))
    rows = tables.table(rng, pools | tables.payload_pools(rng), tables.any_size(rng, 20_000))
    keys = any_keys(rng, pools)
    files = sorted_files(rawflow, rng, rows, [*spelt(keys)])
    assert_same(answer(rawflow, rng, "select * from t", files), reference.sort(rows, keys))


@pytest.mark.parametrize("collation", [{"compare": ["ignore_case"]}, {"locale": "de"}], ids=["flag", "locale"])
def test_a_collated_order_is_not_the_order_of_sql(rawflow: Rawflow, rng: Random, collation: dict[str, object]) -> None:
    rows = tables.table(rng, {"k": pa.array(WORDS)}, 300)
    files = sorted_files(rawflow, rng, rows, [{"column": "k", **collation}, "id"])
    for sql in [
        "select k from t order by k",
        "select k from t order by k limit 70",
        "select id from t order by id",
        "select k, count(*) from t group by k order by k",
        "select id, rank() over (order by k) from t order by id",
        "select t.id, count(*) from t join (select k from t) u on t.k = u.k group by t.id order by t.id",
    ]:
        assert_answers(answer(rawflow, rng, sql, files), sql, ordered=True, t=rows)


def test_the_order_of_job_keys_is_not_that_of_sql_for_doubles(rawflow: Rawflow, rng: Random) -> None:
    rows = tables.table(rng, {"k": tables.pool(rng, "double", 200)}, 2000)
    files = sorted_files(rawflow, rng, rows, ["k"])
    expected = reference.sort(rows, [Key("k")], total_order=True)
    assert_same(answer(rawflow, rng, "select * from t order by k", files), expected)
