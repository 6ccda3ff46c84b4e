"""The templates of the report page and of mails. Every value is escaped."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from loadstone.errors import counted
from loadstone.report import words


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def source_of(name: str) -> str:
    environment = _environment()
    assert environment.loader
    return environment.loader.get_source(environment, name)[0]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("loadstone.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "counted": counted, "data": words.one_line, "code": _with_code}
    return environment


def _with_code(text: str) -> Markup:
    """Our messages set commands and keys in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
