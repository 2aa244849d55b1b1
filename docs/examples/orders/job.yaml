# Loads orders, checks them, and writes a raw file, a Parquet file and two delimited files.
params:
  day: { type: date, default: 2026-03-31 }
  minimum: { type: "decimal(12,2)", default: 100 }
  out: { default: out }

sources:
  orders:
    dsv:
      path: in/orders.csv
      columns: { total: "decimal(12,2)" }

steps:
  ids_are_unique:
    assert:
      sql: select id, count(*) as copies from orders group by id having count(*) > 1
      message: some order ids are used twice
  large:
    sql: select * from orders where total >= $minimum and ordered_on <= $day
  by_region:
    sql: |
      select region, count(*) as orders, sum(total) as total
      from large
      group by region
      order by region

sinks:
  kept:
    raw: { from: orders, path: "${out}/orders.arrow" }
  archive:
    parquet: { from: large, path: "${out}/large.parquet", compression: zstd }
  export:
    dsv: { from: large, path: "${out}/large-${day:%Y%m%d}.csv" }
  summary:
    dsv: { from: by_region, path: "${out}/regions.tsv", tags: [finance] }
