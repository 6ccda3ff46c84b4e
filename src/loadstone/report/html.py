"""The templates of the report page and of mails. Every value is escaped."""

import base64
import hashlib
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from loadstone.errors import counted
from loadstone.report import words


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def render_page(template: str, **values: Any) -> str:
    """One that extends frame.html, which holds the style and the script."""
    script = source_of("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return render(template, style=Markup(source_of("page.css")), script=Markup(script), script_digest=digest, **values)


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
    environment.filters |= {"number": "{:,}".format, "counted": counted, "code": _with_code}
    environment.filters |= {"data": words.one_line, "sentence": words.sentence}
    return environment


def _with_code(text: str) -> Markup:
    return Markup(words.CODE.sub(r"<code>\1</code>", str(escape(text))))
