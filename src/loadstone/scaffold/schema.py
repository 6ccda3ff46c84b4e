"""The JSON Schema of a pipeline file, made from the models, for editors to complete and check it with."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from loadstone.spec.pipeline import Pipeline
from loadstone.spec.project import Project
from loadstone.spec.values import Model

_FILE = ".schema.json"
MODELINE = f"# yaml-language-server: $schema={_FILE}"


class _AsWritten(GenerateJsonSchema):
    """Leaves out defaults and titles, which pydantic does not spell as a pipeline file does."""

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        found = super().model_schema(schema)
        for name, meaning in meanings(schema["cls"]).items():
            found["properties"][schema["cls"].model_fields[name].alias or name]["description"] = meaning
        return found


def meanings(model: type[Model]) -> dict[str, str]:
    """The docstring of each field. pydantic would read them on import, and slow the start of every run."""
    found = {}
    for base in (each for each in reversed(model.__mro__) if issubclass(each, Model)):
        [definition] = ast.parse(inspect.getsource(base)).body
        for statement in pairwise(ast.iter_child_nodes(definition)):
            match statement:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))) if name in model.model_fields:
                    found[name] = inspect.cleandoc(text)
    return found


def pipeline_schema() -> dict[str, Any]:
    schema = Pipeline.model_json_schema(schema_generator=_AsWritten)
    del schema["properties"]["name"]
    schema["required"].remove("name")
    models = schema["$defs"]
    for model, key in {"Column": "type", "Check": "sql", "Retries": "count"}.items():
        models[model] = {
            "anyOf": [models[model]["properties"][key], models[model]]
        }  # the short form is that key's value
    return {"$schema": _AsWritten.schema_dialect, **schema}


def write_schema(project: Project) -> None:
    text = json.dumps(pipeline_schema(), indent=1, ensure_ascii=False)
    (project.pipelines_folder / _FILE).write_text(text + "\n", encoding="utf-8", newline="\n")
