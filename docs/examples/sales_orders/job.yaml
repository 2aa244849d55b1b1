# Writes each sales order as a header record, followed by a detail record for each of its lines.
sources:
  orders:
    dsv: { path: in/orders.csv }
  lines:
    dsv:
      path: in/lines.csv
      columns: { unit_price: "decimal(10,2)" }

sinks:
  export:
    records: { path: out/orders.txt, layout: layout.yaml }
