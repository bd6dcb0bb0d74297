import pytest

from tests.models.driving import NAMES, Driver


@pytest.fixture(params=["sync", "async"])
def driver(request):
    return Driver(request.param)


@pytest.fixture(params=NAMES, ids=lambda name: name.partition(":")[0])
def name(request):
    return request.param
