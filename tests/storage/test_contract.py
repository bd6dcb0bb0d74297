from contextlib import closing

import pytest

from threadkeep._storage.urls import connect
from threadkeep.testing.contract import BackendContract


class TestMemory(BackendContract):
    @pytest.fixture
    def backend(self):
        with closing(connect(":memory:")) as backend:
            yield backend


@pytest.mark.every_backend
class TestStores(BackendContract):
    @pytest.fixture
    def backend(self, store_url):
        with closing(connect(store_url)) as backend:
            yield backend
