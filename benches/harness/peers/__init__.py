"""The engines that rawflow is compared with, one module each.

A module has `VERSION`, and `FORMS`: for each workload, the functions that do it, given the inputs and the output's
path. Which form is fastest depends on the machine and the data, so all are tried. Every form keeps the row order,
except within the files of a partition, and leaves Arrow output uncompressed. What a module does on import, such as
starting its engine, is not timed.
"""

PEERS = ("duckdb", "polars", "clickhouse", "datafusion")
