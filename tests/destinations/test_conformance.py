"""Each of our own destinations passes the conformance suite. Registering one enrols it."""

import pytest
from support.warehouses import WAREHOUSES

from loadstone.plugins import DESTINATIONS, registered
from loadstone.testing import Conformance

OURS = {entry.module for entry in registered(DESTINATIONS).values() if entry.module.startswith("loadstone.")}


class TestOurDestinations(Conformance):
    @pytest.fixture(params=sorted(module.rpartition(".")[2] for module in OURS))
    def warehouse(self, request):
        return WAREHOUSES[request.param](request)
