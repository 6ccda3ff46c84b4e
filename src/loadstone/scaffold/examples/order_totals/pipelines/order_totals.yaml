description: The total and the average of all orders, every five minutes
schedule: "*/5 * * * *"
retries: {count: 2, delay: 30s}

sources:
  orders:
    file: data/orders.csv
    columns:
      order_id: {type: text, required: true, unique: true}
      amount: {type: decimal, required: true, min: 0}

outputs:
  results:
    sql: >
      select sum(amount) as total_order_value,
             cast(avg(amount) as decimal(18, 2)) as average_order_value,
             count(*) as order_count
      from orders
    file: output/results.json
    single: true
