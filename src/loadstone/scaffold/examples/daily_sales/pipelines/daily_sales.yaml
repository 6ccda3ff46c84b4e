description: Orders from the shop's daily export, and their totals per day
schedule: "0 6 * * *"
retries: {count: 3, delay: 5m, backoff: true}

sources:
  sales:
    file: data/sales/{date}.csv
    wait: 2h
    columns:
      order_id: {type: text, required: true}
      sale_date: {type: date, required: true}
      product: text
      amount: {type: decimal, required: true, min: 0}
    max_rejected: 3

outputs:
  # An order that comes again is a correction: the later day's file wins.
  orders:
    sql: select * from sales
    mode: merge
    key: [order_id]
    checks:
      not_in_the_future: select * from orders where sale_date > $date

  # Totals come from the whole table, so a late order corrects its own day.
  daily_sales:
    warehouse_sql: >
      select sale_date, count(*) as orders, sum(amount) as total_amount
      from orders group by sale_date order by sale_date
