import logging
import secrets
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from tests.services.proxy import POSTGRES_COMMIT, Proxy
from tests.storage.faults import everything_shown, passes_in_a_fork
from tests.waiting import until
from threadkeep._errors import InputError, StorageError, UnavailableError, VersionError
from threadkeep._storage.port import Put
from threadkeep._storage.postgres.backend import PostgresBackend
from threadkeep._storage.postgres.statements import execute
from threadkeep.testing.contract import BackendContract

ROW = (b"p", b"k")
PUT = [Put(*ROW, b"v", None)]


@pytest.fixture(params=["postgres", "pgbouncer"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def backend(postgres_url):
    with closing(PostgresBackend(postgres_url)) as backend:
        yield backend


@pytest.fixture
def refusing_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def unique(prefix):
    return f"{prefix}_{secrets.token_hex(4)}"


def schema_of(url):
    return url.rpartition("schema=")[2]


class TestOnTheCallersPoolWithUnusualDefaults(BackendContract):
    @pytest.fixture
    def backend(self, postgres_server):
        options = "-c default_transaction_isolation=repeatable\\ read -c search_path=nowhere"
        kwargs = {"row_factory": dict_row, "options": options}
        with ConnectionPool(postgres_server.url(), kwargs=kwargs) as pool:
            with closing(PostgresBackend(pool=pool, schema=unique('한 "{x}" %s'))) as backend:
                yield backend
            with pool.connection() as connection:
                assert not connection.autocommit
                level = connection.execute("SHOW transaction_isolation").fetchone()
                assert level == {"transaction_isolation": "repeatable read"}


def test_commits_wait_for_the_disk_whatever_the_default(postgres_server, postgres_url):
    schema = schema_of(postgres_url)
    postgres_server.execute(
        f"ALTER TABLE {schema}.threadkeep_rows ADD mode text "
        "DEFAULT current_setting('synchronous_commit')"
    )
    for default, used in [("off", "on"), ("remote_apply", "remote_apply")]:
        options = (
            f"-csynchronous_commit%3D{default}%20-cdefault_transaction_isolation%3Dserializable"
        )
        with closing(PostgresBackend(f"{postgres_url}&options={options}")) as backend:
            assert backend.commit([Put(b"p", default.encode(), b"v")])
        query = f"SELECT mode FROM {schema}.threadkeep_rows WHERE key = '{default}'"
        assert postgres_server.execute(query) == [(used,)]


def test_a_stalled_commit_holds_up_no_other_row(postgres_server, postgres_url, backend):
    assert backend.commit(PUT)
    with ThreadPoolExecutor() as threads, psycopg.connect(postgres_server.url()) as other:
        other.execute(f"SELECT FROM {schema_of(postgres_url)}.threadkeep_rows FOR UPDATE")
        stalled = threads.submit(backend.commit, [Put(*ROW, b"later")])
        while not postgres_server.execute("SELECT FROM pg_locks WHERE NOT granted"):
            assert not stalled.done()
        assert backend.commit([Put(b"p", b"other", b"v"), Put(b"q", b"k", b"v")])
        assert not stalled.done()
    assert stalled.result()


def test_many_workers_migrate_at_once(server, postgres_server):
    database = postgres_server.new_database()
    postgres_server.execute(
        f"ALTER DATABASE {database} SET default_transaction_isolation = serializable"
    )

    def start(worker):
        with closing(PostgresBackend(server.url(database), schema="agents")) as backend:
            return backend.commit(PUT)

    with ThreadPoolExecutor(12) as threads:
        assert sum(threads.map(start, range(12))) == 1
    assert postgres_server.execute("TABLE agents.threadkeep_format", database) == [(1,)]


def test_a_role_without_ddl_needs_only_the_documented_grants(postgres_server):
    database, role = postgres_server.new_database(), unique("app")
    postgres_server.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    postgres_server.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC", database)
    url = f"postgresql://{role}:secret@127.0.0.1:{postgres_server.port}/{database}"
    with pytest.raises(StorageError, match="threadkeep migrate"):
        PostgresBackend(url)
    with pytest.raises(StorageError, match="threadkeep migrate"):
        PostgresBackend(postgres_server.url(database), migrate=False)
    PostgresBackend(postgres_server.url(database)).close()
    with pytest.raises(StorageError, match="Grant this role"):
        PostgresBackend(url)
    postgres_server.execute(
        f"GRANT SELECT ON threadkeep_format TO {role};"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON threadkeep_rows TO {role}",
        database,
    )
    with closing(PostgresBackend(url)) as backend:
        assert backend.commit(PUT)
        backend.purge(b"p")
        backend.scrub()
        assert backend.get([ROW]) == [None]


def test_a_newer_format_is_refused(postgres_server, postgres_url):
    table = f"{schema_of(postgres_url)}.threadkeep_format"
    postgres_server.execute(f"CREATE OR REPLACE VIEW {table} AS SELECT 99 AS version")
    with pytest.raises(VersionError, match="99"):
        PostgresBackend(postgres_url)
    assert postgres_server.execute(f"TABLE {table}") == [(99,)]


def test_a_role_at_its_connection_limit_is_worth_another_try(postgres_server):
    role = unique("busy")
    postgres_server.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'x' CONNECTION LIMIT 0")
    with pytest.raises(UnavailableError, match="too many connections"):
        PostgresBackend(f"postgresql://{role}:x@127.0.0.1:{postgres_server.port}/postgres")


def test_one_try_clears_every_stale_connection(server):
    with Proxy(server.port) as proxy:
        url = proxy.route(server.new_store())
        with (
            ConnectionPool(url.partition("?")[0], min_size=8) as pool,
            closing(PostgresBackend(url)) as own,
            closing(PostgresBackend(pool=pool, schema=schema_of(url))) as borrowed,
        ):
            pool.wait()
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(own.get, [[ROW]] * 200))
            # One that is still connecting would join the pool stale, after the others had gone.
            stats = own._connections._pool().get_stats
            until(lambda: (now := stats())["pool_available"] == now["pool_size"])
            proxy.drop_connections()
            for backend in (own, borrowed):
                with pytest.raises(UnavailableError):
                    backend.get([ROW])
                assert all(backend.get([ROW]) == [None] for _ in range(10))


def test_a_lost_reply_is_an_unknown_outcome(server):
    with (
        Proxy(server.port) as proxy,
        closing(PostgresBackend(proxy.route(server.new_store()))) as backend,
    ):
        proxy.drop_reply_to(POSTGRES_COMMIT)
        with pytest.raises(UnavailableError):
            backend.commit(PUT)
        assert backend.get([ROW]) == [b"v"]


def test_a_crash_loses_nothing_and_the_outage_is_named(private_postgres):
    url = private_postgres.new_store() + "&options=-csynchronous_commit%3Doff"
    with closing(PostgresBackend(url)) as backend:
        assert backend.commit(PUT)
        private_postgres.stop("immediate")
        with pytest.raises(UnavailableError):
            backend.get([ROW])
        with pytest.raises(UnavailableError, match="refused"):
            backend.get([ROW])
        private_postgres.start()
        assert backend.get([ROW]) == [b"v"]


def test_a_forked_child_reconnects_and_spares_the_parent(postgres_url):
    script = """if True:
        import os, sys
        from threadkeep._storage.port import Put
        from threadkeep._storage.postgres.backend import PostgresBackend
        backend = PostgresBackend(sys.argv[1])
        assert backend.commit([Put(b"p", b"parent", b"v")])
        for use in ("nothing", "close", "commit"):
            if os.fork() == 0:
                if use == "commit":
                    assert backend.commit([Put(b"p", b"child", b"v")])
                if use != "nothing":
                    backend.close()
                sys.exit()
            assert os.wait()[1] == 0
            assert backend.get([(b"p", b"parent")]) == [b"v"]
        assert backend.get([(b"p", b"child")]) == [b"v"]
    """
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", script, postgres_url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_forked_child_refuses_the_callers_pool(postgres_server):
    with ConnectionPool(postgres_server.url(), min_size=1) as pool:
        backend = PostgresBackend(pool=pool, schema=unique("s"))

        def child():
            with pytest.raises(StorageError, match="before fork"):
                backend.get([ROW])

        assert passes_in_a_fork(child)
        assert backend.commit(PUT)


def test_a_refused_open_names_its_cause_and_no_password(server, refusing_port, caplog):
    caplog.set_level(logging.DEBUG)
    wrong = server.url().replace(server.password, server.password + "x")
    for url, kind, words in [
        (wrong, StorageError, "user and password"),
        (server.url("absent"), StorageError, "database's name"),
        (server.url(port=refusing_port), UnavailableError, "refused"),
    ]:
        with pytest.raises(kind, match=words) as raised:
            PostgresBackend(url)
        assert type(raised.value) is kind
        assert server.password not in everything_shown(raised.value) + caplog.text


def test_the_callers_failing_pool_gives_the_real_cause(postgres_server):
    with (
        ConnectionPool(postgres_server.url("absent"), min_size=1, timeout=0.2) as pool,
        pytest.raises(StorageError, match='"absent" does not exist'),
    ):
        PostgresBackend(pool=pool)


def test_a_server_that_falls_silent_is_given_up_on(server):
    with closing(PostgresBackend(server.new_store())) as backend:
        with pytest.raises(UnavailableError, match=r"no answer in 0\.05 s"):
            backend._connections.run(execute, "SELECT pg_sleep(5)", (), 0.05)
        assert backend.get([ROW]) == [None]


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://u@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=2"
        with pytest.raises(UnavailableError, match="timeout"):
            PostgresBackend(url)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter%zz@{at}/db",
        "postgresql://u:x@hunter@{at}/db",
        "postgresql://u:x/hunter@{at}/db",
        "postgresql://u:hunter/x?y@{at}/db",
        "postgresql://u:hunter\ud800@{at}/db",
        "postgresql://u@{at}/db?password=x&hunter=y",
        "postgresql://u:hunter@{at}/db?pool_size=0",
        "postgresql://u:hunter@{at}/db?schema=",
        "postgresql://u:hunter@{at}/db?schema=" + "s" * 64,
        "mysql://u:hunter@{at}/db",
    ],
)
def test_a_bad_url_is_not_quoted(url, refusing_port):
    with pytest.raises(InputError) as raised:
        PostgresBackend(url.format(at=f"127.0.0.1:{refusing_port}"))
    assert "hunter" not in everything_shown(raised.value)


def test_a_read_only_server_can_be_read(postgres_url, backend):
    assert backend.commit(PUT)
    url = f"{postgres_url}&options=-cdefault_transaction_read_only%3Don"
    with closing(PostgresBackend(url)) as reader:
        with pytest.raises(StorageError, match="Connect to the primary"):
            reader.commit([Put(*ROW, b"new")])
        assert reader.get([ROW]) == [b"v"]


def test_a_full_disk_and_a_dropped_table_name_their_remedies(
    postgres_server, postgres_url, backend
):
    schema = schema_of(postgres_url)
    postgres_server.execute(
        f"""CREATE FUNCTION {schema}.fill() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER fill BEFORE INSERT ON {schema}.threadkeep_rows
            EXECUTE FUNCTION {schema}.fill()"""
    )
    with pytest.raises(StorageError, match="disk is full"):
        backend.commit(PUT)
    postgres_server.execute(f"DROP TABLE {schema}.threadkeep_rows")
    with pytest.raises(StorageError, match="threadkeep migrate"):
        backend.get([ROW])


def test_a_closed_store_refuses_use(postgres_server, backend):
    assert postgres_server.password not in repr(backend)
    backend.close()
    with pytest.raises(StorageError, match="closed"):
        backend.get([ROW])
