description: Yesterday's sales, stock and weather as KPIs, mailed every morning
schedule: "0 7 * * *"

# In Airflow, the three are extracted in parallel.
sources:
  sales:
    http: ${SALES_URL:-data/sales.json}
    params: {date: "{date}"}
    records: orders
    next: next
    columns:
      order_id: {type: text, required: true, unique: true}
      product: {type: text, required: true}
      quantity: {type: integer, required: true, min: 1}
      amount: {type: decimal, required: true, min: 0}

  inventory:
    query: select product, on_hand from inventory
    connection: inventory
    columns:
      product: {type: text, required: true, unique: true}
      on_hand: {type: integer, required: true}

  weather:
    http: ${WEATHER_URL:-data/weather.json}
    params:
      latitude: 51.51
      longitude: -0.13
      daily: temperature_2m_max,precipitation_sum
      start_date: "{date}"
      end_date: "{date}"
    records: daily
    columns:
      time: date
      max_celsius: {type: decimal, scale: 1, from: temperature_2m_max}
      rain_mm: {type: decimal, from: precipitation_sum}

outputs:
  product_kpis:
    sql: >
      select $date as day, product, count(order_id) as orders, cast(coalesce(sum(quantity), 0) as bigint) as units,
             coalesce(sum(amount), 0) as revenue, on_hand, cast(on_hand / sum(quantity) as decimal(9, 1)) as days_of_stock
      from sales full join inventory using (product)
      group by product, on_hand order by revenue desc, product
    mode: window
    window_column: day

  daily_kpis:
    sql: >
      select day, cast(sum(orders) as bigint) as orders, sum(revenue) as revenue,
             count(*) filter (days_of_stock < 3) as products_running_out, max_celsius, rain_mm
      from product_kpis cross join weather group by all
    mode: window
    window_column: day
    checks:
      one_day_of_weather: select * from weather offset 1

notify:
  success:
    - email: ${REPORT_EMAIL:-managers@example.com}
      attach: [daily_kpis, product_kpis]
