import pytest
from support.warehouses import WAREHOUSES


@pytest.fixture(params=["duckdb", "postgres"])
def warehouse(request):
    return WAREHOUSES[request.param](request)
