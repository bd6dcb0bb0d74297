import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

import threadkeep as tk
from threadkeep.testing import LoopbackServer

pytest.register_assert_rewrite("threadkeep.testing.contract")
pytest_plugins = ["tests.services.fixtures", "tests.services.selection", "tests.services.speed"]

os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)
os.environ.pop("THREADKEEP_STORE", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def store():
    with tk.open(":memory:") as opened:
        yield opened


@pytest.fixture
def session(store):
    return store.session("test", user="mina")


@pytest.fixture
def any_store(store_url):
    """A store on each backend in turn. `tests.services.selection` says when on SQLite alone."""
    with tk.open(store_url) as opened:
        yield opened


@pytest.fixture
def serve(monkeypatch):
    """Start a server and point every SDK at it."""
    with contextlib.ExitStack() as stack:

        def start(script=None, **options):
            server = stack.enter_context(LoopbackServer(script, **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start
