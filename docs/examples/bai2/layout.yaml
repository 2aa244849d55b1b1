- name: file_header
  fields:
    - { text: "01" }
    - { name: sender, text: "990000013" }
    - { name: receiver, text: EXAMPLEGROUP }
    - { name: created_on, value: cast($created as date), format: "%y%m%d" }
    - { name: created_at, value: cast($created as time), format: "%H%M" }
    - { name: file_id, value: "1" }
    - { text: "" }                       # record length
    - { text: "" }                       # block size
    - { name: version, text: "2" }

- table: customers
  name: groups
  key: [id]
  fields:
    - { text: "02" }
    - { name: receiver, column: id }
    - { name: originator, text: "990000013" }
    - { name: status, text: "1" }        # an update
    - { name: as_of, value: $day, format: "%y%m%d" }
    - { text: "" }                       # as-of time
    - currency
    - { name: modifier, text: "2" }      # final figures of the previous day
  children:
    - table: accounts
      parent: [customer]
      key: [number]
      fields:
        - { text: "03" }
        - { column: number, type: text }
        - currency                       # the customer's
        # Each balance is a type code, an amount, an item count and a funds type.
        - { text: "010" }
        - { column: opening, implied_decimals: 2 }
        - { text: "" }
        - { text: "" }
        - { text: "015" }
        - { column: closing, implied_decimals: 2 }
        - { text: "" }
        - { text: "" }
      children:
        - table: transactions
          parent: [account]
          key: [id]
          fields:
            - { text: "16" }
            - type_code
            - { column: amount, implied_decimals: 2 }
            - { name: funds_type, text: Z }
            - { name: bank_reference, column: id }
            - { column: reference, type: text }
            - { text: "" }               # free text, which no slash may follow
        - name: account_trailer
          fields:
            - { text: "49" }
            - name: control_total
              total: accounts.opening + accounts.closing + sum(transactions.amount)
              implied_decimals: 2
            - { name: records, total: count(*) }
    - name: group_trailer
      fields:
        - { text: "98" }
        - { name: control_total, total: sum(account_trailer.control_total), implied_decimals: 2 }
        - { name: accounts, total: count(accounts) }
        - { name: records, total: count(*) }

- name: file_trailer
  fields:
    - { text: "99" }
    - { name: control_total, total: sum(group_trailer.control_total), implied_decimals: 2 }
    - { name: groups, total: count(groups) }
    - { name: records, total: count(*) }
