"""Turns a document into a model, or into problems that give the line, the cause and the nearest right name."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import Tag, ValidationError
from pydantic_core import ErrorDetails

from loadstone.errors import Invalid, Problem, suggest
from loadstone.spec.document import Document, KeyPath
from loadstone.spec.values import Model

M = TypeVar("M", bound=Model)
_EXPECTED = {
    "dict_type": "keys with values",
    "model_type": "keys with values",
    "list_type": "a list, as in [a, b]",
    "string_type": "text. Put it in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
}


def validate(model: type[M], document: Document, data: Any) -> M:
    try:
        return model.model_validate(data, by_name=False)
    except ValidationError as error:
        problems = {str(each): each for each in _problems(model, document, error.errors())}
        raise Invalid(*sorted(problems.values(), key=_line)) from None


def _problems(model: type[Model], document: Document, errors: list[ErrorDetails]) -> Iterator[Problem]:
    told: set[KeyPath] = set()
    for error in errors:
        path = _written_path(error, document.data)
        if path not in told:  # a union gives one error for each of its members
            told.add(path)
            yield document.problem(path, *_explain(model, error, path))


def _written_path(error: ErrorDetails, data: Any) -> KeyPath:
    """The error's place without the steps that pydantic adds for unions."""
    path: list[str | int] = []
    for step in error["loc"]:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            path.append(step)
            data = data[step]  # type: ignore[index]
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _explain(model: type[Model], error: ErrorDetails, path: KeyPath) -> tuple[str, str]:
    place = ".".join(map(str, path)) or "The file"
    context, given = error.get("ctx", {}), error["input"]
    match error["type"]:
        case "extra_forbidden":
            key = str(error["loc"][-1])
            return f"`{key}` is not a known key.", suggest(key, _keys_at(model, error["loc"][:-1]))
        case "missing" | "too_short":
            return f"`{place}` is missing.", "Add it."
        case "literal_error" | "enum":
            choices = re.findall(r"'([^']*)'", context["expected"])
            return f"{place} cannot be `{given}`.", suggest(str(given), choices)
        case "kind" if isinstance(given, dict):
            hints = (suggest(key, context["keys"].split()) for key in given if key not in context["keys"].split())
            return f"{place} {error['msg']}", next((hint for hint in hints if hint.startswith("Did")), "")
        case "value_error":
            return f"{place}: {context['error']}", ""
        case kind if kind in _EXPECTED:
            return f"{place} must be {_EXPECTED[kind]}.", ""
    return f"{place}: {error['msg'].rstrip('.')}.", ""


def _keys_at(model: type[Model], location: KeyPath) -> list[str]:
    for index, step in enumerate(location):
        annotation = model.model_fields[str(step)].annotation if step in model.model_fields else None
        if inner := _model_in(annotation, location):
            users_own_key = 1 if get_origin(annotation) is dict else 0
            return _keys_at(inner, location[index + 1 + users_own_key :])
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any, location: KeyPath) -> type[Model] | None:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    parts = get_args(annotation)
    if get_origin(annotation) is Annotated and any(isinstance(it, Tag) and it.tag not in location for it in parts):
        return None
    return next(filter(None, (_model_in(part, location) for part in parts)), None)


def _line(problem: Problem) -> int:
    line = problem.where.rpartition(":")[2]
    return int(line) if line.isdigit() else 0
