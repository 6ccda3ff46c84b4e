import json

import pytest

from loadstone.connections import variable_for


@pytest.fixture
def connect(monkeypatch):
    """Define a connection in the environment."""
    return lambda name, fields: monkeypatch.setenv(variable_for(name), json.dumps(fields))
