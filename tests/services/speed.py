"""Spares the tests work that libraries repeat for each client, and that no test is about."""

import functools
import gc
import ssl

import pytest
from botocore.loaders import JSONFileLoader

# Every SDK is loaded, so a full collection is slow. The default threshold is 700.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _read_files_once():
    """Each boto3 session parses AWS's API descriptions, and each HTTP client the certificates."""
    load = functools.cache(JSONFileLoader().load_file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JSONFileLoader, "load_file", staticmethod(load))
        patch.setattr(ssl, "create_default_context", functools.cache(ssl.create_default_context))
        yield
