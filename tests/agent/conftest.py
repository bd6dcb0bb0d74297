import pytest

from tests.agent.kit import Bank
from tests.models.conftest import name, spans  # noqa: F401


@pytest.fixture(params=["run", "stream", "async run", "async stream"])
def way(request):
    return request.param


@pytest.fixture
def bank():
    return Bank()
