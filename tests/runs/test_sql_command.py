"""`loadstone sql --json`."""

import json
from decimal import Decimal

VALUES = {
    "12345678901234567890.123456789012345678": Decimal("12345678901234567890.123456789012345678"),
    "0.00000001": Decimal("0.00000001"),
    "170141183460469231731687303715884105727": 2**127 - 1,
    "['nan'::double, '-inf'::double, null]": ["nan", "-inf", None],
    "{'day': date '2026-03-01', 'name': 'Zoë'}": {"day": "2026-03-01", "name": "Zoë"},
    "timestamptz '2026-03-01 09:00:00Z'": "2026-03-01T09:00:00+00:00",
    "time '09:30:00'": "09:30:00",
}


def test_json_keeps_every_value(project):
    project.write("in.csv", "id\n1\n")
    project.pipeline("sources: {s: {file: in.csv}}\noutputs: {t: {sql: select * from s}}")
    project.call("run", "p")
    query = "select " + ", ".join(f"{value} as c{place}" for place, value in enumerate(VALUES))
    [row] = json.loads(project.call("sql", query, "--json").out, parse_float=Decimal)
    assert list(row.values()) == list(VALUES.values())
