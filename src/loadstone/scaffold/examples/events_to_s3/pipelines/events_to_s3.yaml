description: Each day's events, strongest first, as one CSV file in a bucket
schedule: "@daily"

sources:
  events:
    python: events.py:events_of_the_day
    columns:
      event_id: {type: text, required: true, unique: true}
      occurred_at: {type: timestamptz, required: true}
      kind: text
      intensity: {type: decimal, scale: 1, required: true, min: 0, max: 10}

outputs:
  sorted_events:
    sql: select * from events order by intensity desc, occurred_at
    file: ${EVENTS_BUCKET:-output}/events_transformed_{date}.csv
