"""Makes SQLite sound as the database of Airflow's services, which are written for PostgreSQL.

`dialect` is what SQLAlchemy loads, `connection` is what that opens, and the plugin adds `middleware` and `backfills`.
"""
