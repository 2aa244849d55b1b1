"""Each file of a landing folder is read once, whatever is taken away from it later."""

import pytest

from driver import Rawflow, node


@pytest.mark.parametrize("is_archived", [False, True], ids=["kept", "archived"])
def test_one_landing_folder_has_new_files_and_another_has_none(rawflow: Rawflow, is_archived: bool) -> None:
    sources = {name: node("dsv", f"{name}/*.csv", once=True) for name in "ab"}
    job = rawflow.job_of(sources, {f"to_{name}": node("dsv", f"out/{name}.csv", name, write="append") for name in "ab"})
    rawflow.put("a/1.csv", "id\n1\n")
    rawflow.put("b/1.csv", "id\n2\n")
    rawflow.call("run", job)
    if is_archived:
        (rawflow.folder / "b/1.csv").unlink()
    rawflow.put("a/2.csv", "id\n3\n")
    for _ in range(2):
        assert "to_b: there is no new file" in rawflow.call("run", job)
        assert rawflow.texts("out") == {"a.csv": "id\n1\n3\n", "b.csv": "id\n2\n"}
