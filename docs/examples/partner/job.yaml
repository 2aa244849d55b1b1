# Reads a partner's shipments in the partner's dialect, and answers in another.
sources:
  shipments:
    dsv:
      path: in/shipments.csv
      skip_rows: 1
      skip_footer: 1
      delimiter: ";"
      decimal_point: ","
      null_value: n/a
      date_format: "%d.%m.%Y"
      timestamp_format: "%d.%m.%Y %H:%M"
      time_zone: Europe/Berlin
      columns: { freight: "decimal(10,2)" }

sinks:
  # The default dialect: commas, ISO 8601, UTC.
  plain:
    dsv: { from: shipments, path: out/shipments.csv }
  carrier:
    dsv:
      from: shipments
      path: out/carrier.txt
      columns: [shipment, city, freight, shipped_on, delivered_at]
      header: false
      delimiter: "|"
      row_delimiter: "~\n"
      quoting: strings
      null_value: NULL
      date_format: "%Y%m%d"
      timestamp_format: "%m/%d/%Y %H:%M %z"
      time_zone: America/New_York
