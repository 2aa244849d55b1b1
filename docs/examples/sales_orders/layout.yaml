- table: orders
  key: [id]
  fields: [id, { text: HEADER }, ordered_on, customer]
  children:
    - table: lines
      parent: [order_id]
      key: [position]
      fields:
        - order_id
        - { text: DETAIL }
        - { name: line, value: row_number() }
        - product
        - quantity
        - { name: amount, value: quantity * unit_price }
