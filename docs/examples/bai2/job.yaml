# Writes a bank's statement in the BAI2 format: a group for each customer, with its accounts and their transactions.
params:
  day: { type: date, default: 2026-03-31 }
  created: { type: timestamp, default: 2026-04-01 05:30 }

sources:
  customers:
    dsv: { path: in/customers.csv }
  accounts:
    dsv:
      path: in/accounts.csv
      columns: { number: text, opening: "decimal(14,2)", closing: "decimal(14,2)" }
  transactions:
    dsv:
      path: in/transactions.csv
      columns: { account: text, amount: "decimal(14,2)", reference: text }

sinks:
  statement:
    records: { path: out/statement.bai, layout: layout.yaml, quote: none, line_suffix: / }
