- name: file_header
  fields:
    - { text: "101" }                    # record type and priority
    - { name: destination, text: " 990000013" }
    - { name: origin, text: "1990001234" }
    - { name: created, value: $created, format: "%y%m%d%H%M", width: 10 }
    - { name: file_id, value: "'A'", width: 1 }
    - { text: "094101" }                 # record size, blocking factor and format
    - { name: destination_name, text: EXAMPLE BANK, width: 23 }
    - { name: origin_name, text: EXAMPLE WHOLESALE INC, width: 23 }
    - { text: "", width: 8 }

- table: batches
  key: [id]
  fields:
    - { text: "5" }
    # A total may stand before its lines: 220 is for credits only, 225 for debits only, and 200 for both.
    - &service_class
      name: service_class
      total: >
        case when count(entries) filter (where code % 10 >= 5) = 0 then 220
        when count(entries) filter (where code % 10 < 5) = 0 then 225 else 200 end
      width: 3
    - { name: company, text: EXAMPLE WHSL, width: 16 }
    - { text: "", width: 20 }
    - { name: company_id, text: "1990001234" }
    - { column: entry_class, width: 3 }
    - { column: description, width: 10 }
    - { text: "", width: 6 }
    - { column: effective_on, format: "%y%m%d", width: 6 }
    - { text: "", width: 3 }             # the settlement date, which the ACH operator fills in
    - { text: "1" }
    - { name: originating_bank, text: "99000001" }
    - { name: number, value: row_number(), type: int, width: 7 }
  children:
    - table: payments
      name: entries
      parent: [batch]
      key: [id]
      fields:
        - { text: "6" }
        - { column: code, type: int, width: 2 }
        - { name: bank, value: "left(routing, 8)", type: bigint, width: 8 }
        - { name: check_digit, value: "right(routing, 1)", type: int, width: 1 }
        - { column: account, type: text, width: 17 }
        - { column: amount, implied_decimals: 2, width: 10 }
        - { column: reference, type: text, width: 15 }
        - { name: receiver, value: "upper(left(receiver, 22))", width: 22 }
        - { text: "", width: 2 }
        - { name: has_addenda, total: "least(count(addenda), 1)", width: 1 }
        - { name: originating_bank, text: "99000001" }
        - { name: trace, column: id, type: int, width: 7 }
      children:
        - table: addenda
          parent: [payment]
          fields:
            - { text: "705" }
            - { column: remittance, width: 80 }
            - { name: number, value: row_number(), type: int, width: 4 }
            - { name: trace, column: payment, type: int, width: 7 }

    - name: batch_control
      fields:
        - { text: "8" }
        - *service_class
        - { name: records, total: count(entries) + count(addenda), width: 6 }
        - { name: entry_hash, total: sum(entries.bank) % 10000000000, width: 10 }
        - { name: debits, total: sum(entries.amount) filter (where code % 10 >= 5), implied_decimals: 2, width: 12 }
        - { name: credits, total: sum(entries.amount) filter (where code % 10 < 5), implied_decimals: 2, width: 12 }
        - { name: company_id, text: "1990001234" }
        - { text: "", width: 25 }
        - { name: originating_bank, text: "99000001" }
        - { name: number, value: row_number(), type: int, width: 7 }

- name: file_control
  fields:
    - { text: "9" }
    - { name: batches, total: count(batches), width: 6 }
    - { name: blocks, total: (count(*) + 9) / 10, width: 6 }
    - { name: records, total: sum(batch_control.records), width: 8 }
    - { name: entry_hash, total: sum(batch_control.entry_hash) % 10000000000, width: 10 }
    - { name: debits, total: sum(batch_control.debits), implied_decimals: 2, width: 12 }
    - { name: credits, total: sum(batch_control.credits), implied_decimals: 2, width: 12 }
    - { text: "", width: 39 }
