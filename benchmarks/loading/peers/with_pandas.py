"""The usual script for daily totals. It checks nothing. Arguments: the CSV and a PostgreSQL URL."""

import sys

import pandas as pd
from sqlalchemy import create_engine

file, url = sys.argv[1:]
totals = pd.read_csv(file).groupby("sale_date", as_index=False)["amount"].sum()
database = create_engine(url.replace("postgresql:", "postgresql+psycopg2:"))
totals.to_sql("totals", database, if_exists="replace", index=False)
