"""The data sets in pyarrow's terms."""

from pathlib import Path

import pyarrow as pa

from harness.sets import MONEY, MONEY_SUM, DataSet

BATCH_ROWS = 65_536
TYPES = {
    "bigint": pa.int64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "double": pa.float64(),
    "int": pa.int32(),
    "text": pa.string(),
    "timestamp": pa.timestamp("us"),
    MONEY: pa.decimal128(15, 2),
    MONEY_SUM: pa.decimal128(25, 2),
}


def schema_of(data: DataSet) -> pa.Schema:
    return pa.schema({name: TYPES[sql_type] for name, sql_type in data.columns.items()})


def read_raw(path: Path) -> pa.Table:
    """Maps an Arrow IPC file without copying it."""
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def write_raw(path: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(path, table.schema) as writer:
        for start in range(0, len(table), BATCH_ROWS):
            writer.write_table(table.slice(start, BATCH_ROWS).combine_chunks())
