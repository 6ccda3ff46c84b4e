"""Reads the definitions of users' Python functions without running their files."""

import ast
from pathlib import Path

from loadstone.errors import Invalid, suggest

Definition = ast.FunctionDef


def definition(folder: Path, reference: str) -> Definition | None:
    """The function that `file.py:function` names, or None when only running the file could show it."""
    file, _, name = reference.rpartition(":")
    if not (folder / file).is_file():
        hint = suggest(file, (each.name for each in folder.glob("*.py"))) or "Put it beside the pipeline."
        raise Invalid(f"There is no {file} in {folder.name}/.", hint=hint)
    try:
        module = ast.parse((folder / file).read_bytes())
    except (SyntaxError, ValueError):
        return None  # an error in users' code fails the step that runs it, with Python's own message
    functions = {node.name: node for node in module.body if isinstance(node, Definition)}
    bound = {node.asname or node.name for node in ast.walk(module) if isinstance(node, ast.alias)}
    bound |= {node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if name not in functions and not bound & {name, "*"}:
        raise Invalid(f"{file} has no function `{name}`.", hint=suggest(name, functions))
    return functions.get(name)


def parameters(function: Definition) -> dict[str, bool]:
    """Each parameter's name, and whether it must be given."""
    positional = [*function.args.posonlyargs, *function.args.args]
    without_default = len(positional) - len(function.args.defaults)
    found = {each.arg: index < without_default for index, each in enumerate(positional)}
    keywords = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
    return found | {each.arg: default is None for each, default in keywords}


def reads_window(folder: Path, reference: str) -> bool:
    """Whether a function reads `.window`, itself or through the functions and classes of its file that it uses."""
    if definition(folder, reference) is None:
        return False
    file, _, name = reference.rpartition(":")
    body = ast.parse((folder / file).read_bytes()).body
    unseen = {node.name: node for node in body if isinstance(node, Definition | ast.AsyncFunctionDef | ast.ClassDef)}
    used = [unseen.pop(name)]
    while used:
        for node in ast.walk(used.pop()):
            if isinstance(node, ast.Attribute) and node.attr == "window":
                return True
            if isinstance(node, ast.Name) and node.id in unseen:
                used.append(unseen.pop(node.id))
    return False
