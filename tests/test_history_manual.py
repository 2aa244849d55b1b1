"""The snippets of docs/history.md do what the page says."""

import re
import shlex
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from driver import Rawflow, node
from history_model import rows_of
from staging import assert_rows, persist, views

PAGE = (Path(__file__).parent.parent / "docs" / "history.md").read_text()

# In the order of their arrival. The load of the 5th is undone.
LOADS = {
    1: "1,Ann,Oslo 2,Bo,Lima 3,Cy,Pune",
    3: "1,Ann,Rome 3,Cy,Pune 4,Di,Kyiv",
    5: "1,Ann,Nice 5,Ed,Baku",
    4: "1,Ann,Rome 2,Bo,Lima 4,Di,Kyiv",
    2: "1,Ann,Rome 2,Bo,Lima 3,Cy,Pune",
}


def snippets(language: str, heading: str = "") -> list[str]:
    found = re.findall(rf"^```{language}\n(.*?)^```$", PAGE[PAGE.index(heading) :], re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture(autouse=True)
def customers(rawflow: Rawflow) -> None:
    for day, rows in LOADS.items():
        rawflow.put("in.csv", "\n".join(["id,name,city", *rows.split()]))
        sink = persist(table="Customer", key=["id"], as_of=f"2026-03-0{day}")
        rawflow.call("run", rawflow.job_of({"t": node("dsv", "in.csv")}, {"history": sink}))
        if day == 5:
            rawflow.call("stage", "undo", "stage", "Customer")


def test_the_commands_print_what_is_shown(rawflow: Rawflow) -> None:
    for example in re.split(r"^\$ rawflow ", "".join(snippets("console")), flags=re.MULTILINE)[1:]:
        # A command goes on in indented lines.
        command, shown = re.split(r"\n(?! )", example, maxsplit=1)
        assert rawflow.call(*shlex.split(command)) == shown, command


def test_the_job(rawflow: Rawflow) -> None:
    (job,) = snippets("yaml")
    rawflow.put("job.yaml", job)
    rawflow.call("run", "job.yaml")
    written = {name: text.split()[1:] for name, text in rawflow.texts("out").items()}
    assert sorted(written["customers.csv"]) == LOADS[4].split()
    firsts = ["Ann,Rome,2026-03-01", "Bo,Lima,2026-03-01", "Di,Kyiv,2026-03-03"]
    assert written["since.csv"] == [f"{line}T00:00:00Z" for line in firsts]


@pytest.mark.parametrize("library", ["pyarrow", "Polars", "DuckDB"])
def test_a_library_gets_both_views(rawflow: Rawflow, monkeypatch: pytest.MonkeyPatch, library: str) -> None:
    def check() -> None:
        names: dict[str, Any] = {}
        exec(snippets("python", f"### {library}")[0], names)
        for name, view in views(rawflow).items():
            found = pa.table(names[name.removeprefix("Customer").lower()])
            assert found.column_names == view.column_names
            assert_rows(rows_of(found), rows_of(view), name)

    monkeypatch.chdir(rawflow.folder)
    check()

    # The older files lack this column, whose type also needs a later version of Delta's protocol.
    rawflow.put("in.csv", "id,name,city,called\n1,Ann,Rome,2026-03-05 09:30:00\n2,Bo,Lima,\n")
    sink = persist(table="Customer", key=["id"], as_of="2026-03-06")
    rawflow.call("run", rawflow.job_of({"t": node("dsv", "in.csv")}, {"history": sink}))
    check()
    DeltaTable("stage/Customer").optimize.compact()
    check()
