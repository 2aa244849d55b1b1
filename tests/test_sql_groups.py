"""Aggregates with more groups than fit in memory finish, and agree with DuckDB."""

from random import Random

import numpy as np
import pyarrow as pa
import pytest

import tables
from driver import THREADS, TINY, Rawflow
from reference import assert_answers

QUERIES = {
    "by a number": "select k, count(*), count(v), sum(v), min(t) from t group by k",
    "by text and a number": "select t, k, max(v) from t group by t, k",
    "under an aggregate": "select n, count(*) from (select k, count(*) as n from t group by k) group by n",
    "distinct": "select distinct t, k from t",
    "count distinct": "select v, count(distinct k) from t group by v",
    "two counts distinct": "select k, count(distinct v), count(distinct t) from t group by k",
    "distinct beside others": "select k, v, count(distinct id % 2), max(t), count(*) from t group by k, v",
    "ordered list": "select k, min(v), array_agg(v order by id)[1] from t group by k",
    "rollup": "select k, v, count(*) from t group by rollup (k, v)",
    "union": "select k, t from t union select id, t from t",
    "except": "select k, t from t except select k, t from t where v < 50",
    "intersect": "select k from t intersect select id from t",
}


@pytest.mark.parametrize("stored", ["unsorted", "sorted"])
@pytest.mark.parametrize("name", QUERIES)
def test_many_groups(rawflow: Rawflow, rng: Random, name: str, stored: str) -> None:
    size = 60_000 * tables.SCALE
    pools = {"k": pa.array(np.arange(size)), "v": pa.array(range(100)), "t": tables.pool(rng, "long_text", 500)}
    rows = tables.table(rng, pools, size)
    if stored == "sorted":
        rawflow.write_sorted("t.arrow", [rows], ["k", "v"])
    else:
        rawflow.write("t.arrow", rows, tables.batch_rows(rng))
    actual = rawflow.run(rawflow.job(["t"], {"sql": QUERIES[name]}), TINY, rng.choice(THREADS))
    assert_answers(actual, QUERIES[name], ordered=False, t=rows)
