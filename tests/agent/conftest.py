import pytest

from tests.agent.kit import Bank
from tests.models.conftest import name, spans  # noqa: F401


@pytest.fixture(params=["run", "stream", "run_async", "stream_async"])
def way(request):
    return request.param


@pytest.fixture
def bank():
    return Bank()
