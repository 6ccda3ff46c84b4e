"""Makes SQLite sound as the database of Airflow's services, which are written for PostgreSQL.

`dialect` is what SQLAlchemy loads, `connection` is what that opens, and the plugin adds `middleware` and `backfills`.
"""

OPTION = "plugin=loadstone"
"""In a URL, it has SQLAlchemy use `dialect`. Airflow takes no other scheme than `sqlite://`."""


def with_our_dialect(url: str) -> str:
    return url if OPTION in url else f"{url}{'&' if '?' in url else '?'}{OPTION}"
