"""The workloads that write one file per key. Peers import this, as they do `sets`."""

from dataclasses import dataclass
from pathlib import Path

from harness.sets import Inputs

FEW_KEYS = 10
MANY_KEYS = 100_000


@dataclass(frozen=True)
class Partition:
    """Each file has all the columns. It is named `VALUE.SUFFIX`, or is in a folder `KEY=VALUE`."""

    key: str
    suffix: str = "csv"
    file: str = "input"
    target: float = 2


PARTITIONS = {
    "partition": Partition("l_shipdate", target=4),
    "partition_few": Partition("l_suppkey", file="few_suppliers"),
    "partition_many": Partition("l_suppkey", file="many_suppliers"),
    "partition_raw": Partition("l_shipdate", "arrow"),
    "partition_parquet": Partition("l_shipdate", "parquet"),
}


def partition_of(inputs: Inputs) -> Partition:
    return PARTITIONS[inputs.workload]


def partitioned_file(inputs: Inputs) -> Path:
    return inputs.raw_named(partition_of(inputs).file)
