"""Sources and sinks work in object stores as they do in folders."""

import gzip
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from driver import Rawflow, node
from proxy import Fault
from stores import LARGE, Store


def write(rawflow: Rawflow, rows: str, path: str, kind: str = "dsv", status: int = 0, **options: Any) -> str:
    """Sends rows of `id,k`, which spaces part, through a sink that keeps their ids."""
    rawflow.put("in.csv", "\n".join(["id,k", *rows.split(" ")]))
    sink = node(kind, path, "t", columns=["id"], **options)
    output = rawflow.call("run", rawflow.job_of({"t": node("dsv", "in.csv")}, {"out": sink}), status=status)
    assert not rawflow.litter()
    return output


def test_each_format_there_and_back(rawflow: Rawflow, store: Store) -> None:
    rows = pa.table({"id": [1, 2, 3], "name": ["ann", "b,o", "çy"]})
    rawflow.write("t.arrow", rows)
    kinds = {"t.csv": "dsv", "t.csv.gz": "dsv", "t.arrow": "raw", "t.parquet": "parquet"}
    sinks = {f"n{at}": node(kind, store.url(key), "t") for at, (key, kind) in enumerate(kinds.items())}
    rawflow.call("run", rawflow.job_of({"t": node("raw", "t.arrow")}, sinks))
    stored = store.objects()
    assert set(stored) == set(kinds)
    assert pyarrow.csv.read_csv(pa.BufferReader(stored["t.csv"])) == rows
    assert gzip.decompress(stored["t.csv.gz"]) == stored["t.csv"]
    assert pa.ipc.open_file(stored["t.arrow"]).read_all().to_pylist() == rows.to_pylist()
    assert pyarrow.parquet.read_table(pa.BufferReader(stored["t.parquet"])).to_pylist() == rows.to_pylist()

    sources = {f"n{at}": node(kind, store.url(key)) for at, (key, kind) in enumerate(kinds.items())}
    rawflow.call("run", rawflow.job_of(sources, {"back": node("dsv", "back/{@table}.csv", list(sources))}))
    assert list(rawflow.texts("back").values()) == [stored["t.csv"].decode()] * len(kinds)
    assert not rawflow.litter()


def test_globs(rawflow: Rawflow, store: Store) -> None:
    for at, key in enumerate(["in/a.csv", "in/b [1].csv", "in/c.txt", "in/.d.csv", "in/deep/e.csv", "inner/f.csv"]):
        store.put(key, f"id\n{at}\n")
    for pattern, ids in {"in/*.csv": "0 1", "in/**/*.csv": "0 1 4", "in*/?.csv": "0 5", "in/b [1].csv": "1"}.items():
        assert rawflow.call("sql", f"select * from '{store.url(pattern)}'").split()[1:] == ids.split(), pattern
    for pattern in ["in/*.tsv", "in/missing.csv"]:
        assert store.url(pattern) in rawflow.call("convert", store.url(pattern), "-", status=1)


def test_awkward_keys(rawflow: Rawflow, store: Store) -> None:
    names = {"../up": "%2E.%2Fup", "a/b": "a%2Fb", "a%2Fb": "a%252Fb", "..": "%2E%2E"}
    names |= {"": "__NULL__", '""': "__EMPTY__"}
    names |= {"a?b=c": "a%3Fb=c", "a+b&c#d": "a+b&c#d", "çé日本": "çé日本", "[{~}]": "[{~}]"}
    rows = " ".join(f"{at},{key}" for at, key in enumerate(names))
    # The second run has to find each object again.
    for _ in range(2):
        write(rawflow, rows, store.url("a folder/{k}/rows.csv"), write="append")
    assert store.texts() == {f"a folder/{name}/rows.csv": f"id\n{at}\n{at}\n" for at, name in enumerate(names.values())}


def test_a_series_is_replaced_added_to_and_pruned(rawflow: Rawflow, store: Store) -> None:
    def run(rows: str, **options: Any) -> dict[str, str]:
        write(rawflow, rows, store.url("out/{k}_{#}.csv"), rollover={"rows": 2}, header=False, **options)
        return {key.removeprefix("out/"): " ".join(text.split()) for key, text in store.texts().items()}

    assert run("1,a 2,b 3,a 4,a") == {"a_1.csv": "1 3", "a_2.csv": "4", "b_1.csv": "2"}
    assert run("5,a") == {"a_1.csv": "5", "b_1.csv": "2"}
    assert run("6,b", write="append") == {"a_1.csv": "5", "b_1.csv": "2", "b_2.csv": "6"}
    others = dict.fromkeys(["readme.md", "deep/c_1.csv"], "mine")
    for name, text in others.items():
        store.put(f"out/{name}", text)
    assert run("7,c", prune=True) == {"c_1.csv": "7", **others}


def test_a_raw_object_is_appended_to_and_merged_into(rawflow: Rawflow, store: Store) -> None:
    def run(rows: str, mode: str) -> list[int]:
        write(rawflow, rows, store.url("{k}.arrow"), "raw", write=mode, sort_by=["id"])
        return list(pa.ipc.open_file(store.objects()["a.arrow"]).read_all()["id"].to_pylist())

    assert run("5,a 1,a", "append") == [1, 5]
    assert run("4,a 2,a", "append") == [1, 5, 2, 4]
    assert rawflow.call("convert", store.url("a.arrow"), "-") == "id\n1\n2\n4\n5\n"
    assert run("3,a", "merge") == [1, 2, 3, 4, 5]
    assert run("6,a", "truncate_and_append") == [6]


def test_create_once(rawflow: Rawflow, store: Store) -> None:
    write(rawflow, "1,a", store.url("{k}.csv"), write="create_once")
    for path in ["{k}.csv", "a.csv"]:
        said = write(rawflow, "2,a 3,b", store.url(path), status=1, write="create_once")
        assert f"{store.url('a.csv')} exists already" in said
    assert store.texts() == {"a.csv": "id\n1\n"}


def test_a_bucket_per_table(rawflow: Rawflow, store: Store) -> None:
    for table in "ab":
        store.create(store.bucket + table)
        rawflow.put(f"{table}.csv", f"name\n{table}\n")
    sources = {table: node("dsv", f"{table}.csv") for table in "ab"}
    rawflow.call("run", rawflow.job_of(sources, {"out": node("dsv", store.url("rows.csv", "{@table}"), ["a", "b"])}))
    assert [store.texts(table) for table in "ab"] == [{"rows.csv": "name\na\n"}, {"rows.csv": "name\nb\n"}]


def test_a_landing_folder_is_read_once(rawflow: Rawflow, store: Store) -> None:
    sink = node("dsv", store.url("all.csv"), "t", write="append")
    job = rawflow.job_of({"t": node("dsv", store.url("in/*.csv"), once=True)}, {"out": sink})
    for number in [2, 1]:
        store.put(f"in/{number}.csv", f"id\n{number}\n")
        rawflow.call("run", job)
    assert "no new file" in rawflow.call("run", job)
    store.put("in/1.csv", "id\n3\n")
    assert "in/1.csv has changed" in rawflow.call("run", job, status=1)
    assert store.texts()["all.csv"] == "id\n2\n1\n"


def test_a_large_object_goes_in_parts_and_comes_in_ranges(rawflow: Rawflow, store: Store) -> None:
    rawflow.put("large.csv", LARGE)
    # The first part and the first range have to be asked for again.
    busy = {"PUT": Fault.BUSY, "GET": Fault.BUSY}
    store.proxy.fault = lambda request: busy.pop(request.method, None) if request.is_part or request.range else None
    rawflow.call("convert", "large.csv", store.url("large.csv"))
    rawflow.call("convert", store.url("large.csv"), "back/large.csv")
    is_same = store.texts() == rawflow.texts("back") == {"large.csv": LARGE}
    assert is_same
    assert sum(request.is_part for request in store.proxy.requests) == 3
    assert sum(bool(request.range) for request in store.proxy.requests) == 3
    assert not store.open_uploads()
    assert not rawflow.litter()
