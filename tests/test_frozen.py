"""`@frozen` must behave as the frozen dataclass that it replaces."""

from dataclasses import dataclass, field, replace
from functools import partial

import pytest

from loadstone.frozen import frozen


@pytest.mark.parametrize("declare", [frozen, partial(dataclass, frozen=True)])
def test_values_compare_hash_and_print_by_their_fields(declare):
    @declare
    class Login:
        user: str
        password: str = field(default="", repr=False)
        note: list[str] = field(default_factory=list, compare=False)

    @declare
    class Other(Login):
        pass

    @declare(eq=False)
    class Session:
        user: str

    login = Login("ann", "secret", ["new"])
    assert {login, replace(login, note=[])} == {Login("ann", "secret")}
    assert login not in (Login("ann", "other"), Other("ann", "secret"), ("ann", "secret"))
    assert repr(login).endswith(".Login(user='ann', note=['new'])")
    assert len({Session("ann"), Session("ann")}) == 2
