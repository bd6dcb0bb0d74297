"""Fixtures for the servers, which start on first use, and for empty stores on each."""

import os

import pytest

from tests.services import programs


def _require(find) -> None:
    try:
        find()
    except programs.MissingServiceError as missing:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(str(missing), pytrace=False)
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres_server():
    """Shared between tests. To restart a server, ask for `private_postgres`."""
    from tests.services.postgres import Postgres

    _require(programs.postgres_bin)
    with Postgres() as server:
        yield server


@pytest.fixture
def private_postgres():
    from tests.services.postgres import Postgres

    _require(programs.postgres_bin)
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgvector_server(postgres_server):
    """`postgres_server`, where CREATE EXTENSION vector will work."""
    _require(programs.require_pgvector)
    return postgres_server


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    from tests.services.postgres import PgBouncer

    _require(programs.pgbouncer_program)
    with PgBouncer(postgres_server) as server:
        yield server


@pytest.fixture(scope="session")
def _shared_moto():
    from tests.services.aws import Moto

    with Moto() as server:
        yield server


@pytest.fixture
def moto_server(_shared_moto):
    yield _shared_moto
    _shared_moto.intercept = None
    _shared_moto.requests.clear()


@pytest.fixture
def sqlite_url(tmp_path):
    from threadkeep._storage.sqlite.backend import SQLiteBackend

    path = str(tmp_path / "store.db")
    SQLiteBackend(path).close()
    return path


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_store()


@pytest.fixture
def pgbouncer_url(pgbouncer_server):
    return pgbouncer_server.new_store()


@pytest.fixture
def dynamodb_url(moto_server):
    return moto_server.new_store()


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer", "dynamodb"])
def store_url(request):
    """An empty, migrated store on each backend, which other processes can open too."""
    return request.getfixturevalue(f"{request.param}_url")
