"""`${NAME}` settings: where their values come from, and that each is masked once it is known."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import IO

from dotenv import dotenv_values

from loadstone.errors import Invalid
from loadstone.masking import names_a_secret, remember_setting

SETTING = r"\$\{(?P<setting>\w+)(?::-(?P<fallback>[^}]*))?\}"
_HANDED_DOWN = "LOADSTONE_SETTING_NAMES"
"""Tells the processes that this one starts which of their variables came from a .env."""
_OPTIONS = ("LOADSTONE_", "AIRFLOW__", "AIRFLOW_HOME", "AIRFLOW_UID", "AIRFLOW_CONFIG")


def load(file: os.PathLike[str] | None = None, *, stream: IO[str] | None = None) -> None:
    """Fills in what the environment lacks from a .env. Its values are masked also where the environment had them."""
    found = dotenv_values(file, stream, interpolate=False, encoding="utf-8-sig")
    values = {name: value for name, value in found.items() if value is not None}
    os.environ.update({name: value for name, value in values.items() if name not in os.environ})
    if stream and values:
        os.environ[_HANDED_DOWN] = " ".join(values)
    names = [*values, *os.environ.get(_HANDED_DOWN, "").split()]
    remember(values)
    remember({name: os.environ.get(name, "") for name in names})


def remember_those_in(text: str) -> None:
    """For a step that has no use for a setting, and may print it all the same."""
    remember({found["setting"]: os.environ.get(found["setting"], "") for found in re.finditer(SETTING, text)})


def find(name: str, fallback: str | None = None) -> str | None:
    """A fallback is written in the pipeline, and so is no secret."""
    remember({name: os.environ.get(name, "")})
    return os.environ.get(name) or fallback


def value_of(name: str, fallback: str | None = None) -> str:
    value = find(name, fallback)
    if value is None:
        raise Invalid(f"The setting ${{{name}}} has no value.", hint=f"Put {name}=... in .env or in the environment.")
    return value


def unmasked(text: str) -> str:
    """A masked path as it was."""
    return re.sub(SETTING, lambda found: os.environ.get(found["setting"], found[0]).strip(), text)


def fingerprints(text: str) -> dict[str, str]:
    """A digest of the value of each setting that a masked text names, by which `restored` knows it again."""
    return {found["setting"]: _fingerprint(found["setting"]) for found in re.finditer(SETTING, text)}


def restored(text: str, digests: Mapping[str, str]) -> str:
    """Masked data as it was, since a key may also be an account's id. Passwords and changed settings stay masked."""
    for name, digest in digests.items():
        if not names_a_secret(name) and digest == _fingerprint(name):
            text = text.replace(f"${{{name}}}", os.environ.get(name, "").strip())
    return text


def _fingerprint(name: str) -> str:
    return hashlib.sha256(os.fsencode(os.environ.get(name, ""))).hexdigest()[:8]


def remember(values: Mapping[str, str]) -> None:
    """The options of Loadstone and Airflow are folders, addresses and limits, which messages must be able to name."""
    for name, value in values.items():
        if not name.startswith(_OPTIONS) or names_a_secret(name):
            remember_setting(name, value)
