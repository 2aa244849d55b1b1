"""The engines that rawflow is compared with, one module each.

A module has `VERSION`, and `FORMS`: for each workload, the functions that do it, given the inputs and the output's
path. Which form is fastest depends on the machine and the data, so all are tried. Every form keeps the row order,
except within the files of a partition, and leaves Arrow output uncompressed. What a module does on import, such as
starting its engine, is not timed.

A module that keeps history also has `SETUPS`, the form whose output a form starts from, and `read_history`, which
writes the current rows and the closed versions to two Arrow files. History has no row order. No peer looks for
duplicate keys, as rawflow must.
"""

PEERS = ("duckdb", "polars", "clickhouse", "datafusion")
