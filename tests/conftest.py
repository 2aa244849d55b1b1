"""Seeded tests that hold the binary against DuckDB, pyarrow and Polars.

A test's id decides all its random choices, and a test that fails leaves its folder, with the job and its inputs.

RAWFLOW             the binary
RAWFLOW_SEEDS       multiplies the number of seeds (default 1)
RAWFLOW_FIRST_SEED  where the seeds start (default 0)
RAWFLOW_ROWS        multiplies the size of the tables (default 1)
"""

import os
from pathlib import Path
from random import Random

import pytest

pytest.register_assert_rewrite("driver", "reference")

from driver import Rawflow  # noqa: E402


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "rng" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("seeds")
        count = (mark.args[0] if mark else 1) * int(os.environ.get("RAWFLOW_SEEDS", 1))
        first = int(os.environ.get("RAWFLOW_FIRST_SEED", 0))
        metafunc.parametrize("rng", range(first, first + count), indirect=True, ids="seed{}".format)


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> Random:
    return Random(request.node.name)


@pytest.fixture
def rawflow(tmp_path: Path) -> Rawflow:
    return Rawflow(Path(os.environ["RAWFLOW"]).resolve(), tmp_path)
