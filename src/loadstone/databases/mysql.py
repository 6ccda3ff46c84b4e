"""Connects to MySQL or MariaDB, for the `query` source."""

import json
from typing import Any

from loadstone.connections import Connection
from loadstone.errors import Failed
from loadstone.extras import require

pymysql = require("pymysql", "mysql")
_OPTIONS = ("unix_socket", "ssl", "ssl_ca", "ssl_cert", "ssl_key", "ssl_verify_cert", "ssl_verify_identity")


def connect(connection: Connection) -> Any:
    """A session whose values stay the text that the server sends. Raises Failed."""
    try:
        return pymysql.connect(
            host=connection.host,
            port=connection.port or 3306,
            user=connection.login,
            password=(connection.password or "").encode(),
            database=connection.schema,
            charset="utf8mb4",
            conv=pymysql.converters.encoders,  # and so no decoders
            connect_timeout=30,
            **_options(connection.extra),
        )
    except pymysql.Error as error:
        message = f"Cannot connect to `{connection.id}`: {error.args[-1]}"
        raise Failed(message, hint="Check that the server is up, and the connection's host and login.") from None


def _options(extra: dict[str, Any]) -> dict[str, Any]:
    """PyMySQL's own options, and `ssl` and `ssl_mode` as Airflow's MySQL connections have them."""
    options = {key: extra[key] for key in _OPTIONS if key in extra}
    if isinstance(options.get("ssl"), str):
        options["ssl"] = json.loads(options["ssl"])
    mode = str(extra.get("ssl_mode", "")).upper()
    if mode in ("REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"):
        demanded = {"verify_mode": mode != "REQUIRED", "check_hostname": mode == "VERIFY_IDENTITY"}
        options["ssl"] = options.get("ssl", {}) | demanded
    return options
