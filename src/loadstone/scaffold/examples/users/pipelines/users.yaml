description: Users from a daily file, which is either a full export or that day's changes
schedule: "0 6 * * *"
retries: {count: 3, delay: 5m, backoff: true}

sources:
  export:
    file: ${USERS_FOLDER:-data/users}/{date}.csv
    wait: 2h
    columns:
      user_id: {type: integer, required: true, unique: true}
      email: {type: text, required: true, parse: lower(value), pattern: '[^@\s]+@[^@\s]+\.[^@\s]+'}
      plan: {type: text, allowed: [free, team, business]}
      signed_up: {type: date, required: true}
      # Only a file of changes has this column.
      change: {type: text, required: true, default: full, allowed: [full, added, changed, closed]}

outputs:
  # A full export lists every open account, so it takes the table's place.
  all_users:
    when: select bool_and(change = 'full') from export
    sql: select user_id, email, plan, signed_up, true as active from export
    table: users
    mode: replace

  changed_users:
    when: select bool_or(change <> 'full') from export
    sql: select user_id, email, plan, signed_up, change <> 'closed' as active from export
    table: users
    mode: merge
    key: [user_id]

notify:
  failure:
    - email: ${ALERT_EMAIL:-data-team@example.com}
