# Writes an ACH file in NACHA's format: lines of 94 characters, in blocks of ten. The banks and accounts are made up.
params:
  created: { type: timestamp, default: 2026-03-31 16:45 }

sources:
  batches:
    dsv: { path: in/batches.csv }
  payments:
    dsv:
      path: in/payments.csv
      columns: { routing: text, account: text, amount: "decimal(10,2)", remittance: text }

steps:
  addenda:
    sql: select id as payment, remittance from payments where remittance is not null

sinks:
  bank:
    records:
      path: out/payments.ach
      layout: layout.yaml
      delimiter: ""
      charset: ascii
      fill: { multiple_of: 10, text: "9" }
