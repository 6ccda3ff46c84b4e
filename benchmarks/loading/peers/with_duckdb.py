"""A bare `read_csv` into a table. Arguments: the CSV, a DuckDB file, and the columns' types as JSON."""

import json
import sys

import duckdb

file, target, columns = sys.argv[1:]
with duckdb.connect(target, config={"autoinstall_known_extensions": False}) as session:
    session.read_csv(file, header=True, columns=json.loads(columns)).create("sales")
