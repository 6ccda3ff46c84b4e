description: Upcoming rocket launches from Launch Library 2, with their pictures
schedule: "@daily"

sources:
  upcoming:
    http: ${LAUNCHES_URL:-data/upcoming.json}
    params: {limit: 100}
    records: results
    next: next
    total: count
    columns:
      id: {type: text, required: true, unique: true}
      name: {type: text, required: true}
      launch_at: {type: timestamptz, from: net}
      status: {type: text, from: status.name}
      site: {type: text, from: pad.location.name}
      image: text

outputs:
  launches:
    sql: select * from upcoming order by launch_at

then:
  - python: pictures.py:download

notify:
  success:
    - email: ${REPORT_EMAIL:-launch-fans@example.com}
      attach: [launches]
