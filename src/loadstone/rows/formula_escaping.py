"""Escapes text that a spreadsheet would run as a formula, for the CSV files of `rejects` and of alerts."""

import re

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?[0-9.,]*(?:[eE][+-]?[0-9]+)?\s*")


def escape_formula(value: str) -> str:
    """The value, behind an apostrophe if a spreadsheet would take it for a formula. A signed number is left alone."""
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
