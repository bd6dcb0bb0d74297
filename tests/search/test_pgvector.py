import zlib

import numpy as np
import psycopg
import pytest

import threadkeep as tk
from tests.search.searching import MINA, find, search, user
from threadkeep._search.index import remote_vectors
from threadkeep._search.index.vectors import Vectors

NOTES = 60


def embed(texts):
    """Texts that end alike mean the same."""
    seeds = (zlib.crc32(text[-2:].encode()) for text in texts)
    return [np.random.default_rng(seed).standard_normal(64) for seed in seeds]


def opened(url):
    return tk.open(url, embedder=embed, background=False)


def fill(url, name="mina"):
    with opened(url) as store:
        for start in (10, 10 + NOTES // 2):
            notes = [user(f"note n{n}") for n in range(start, start + NOTES // 2)]
            store.session(f"{name}{start}", user=name).append(notes)
        store.drain()


def best(store, **options):
    return find(store, "q17", **options)[0].text


def run(url, statement):
    server, schema = url.split("?schema=")
    with psycopg.connect(server, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(statement.format(schema=schema))
        return cursor.fetchone()[0] if cursor.description else None


def copies(url):
    return run(url, "SELECT count(*) FROM {schema}.threadkeep_vectors")


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """Makes a small index count as large, and lists the rows of vectors that are loaded."""
    monkeypatch.setattr(remote_vectors, "LEAST_PASSAGES", 10)
    monkeypatch.setattr(remote_vectors, "LEAST_IN_SEGMENT", 10)
    names, decode = [], Vectors.decode
    monkeypatch.setattr(
        Vectors, "decode", lambda name, *rest: names.append(name) or decode(name, *rest)
    )
    return names


@pytest.fixture(params=["postgres", "pgbouncer"])
def url(request, pgvector_server):
    return request.getfixturevalue(f"{request.param}_url")


def test_a_new_process_searches_without_loading_until_it_has_gone_on(url, loads):
    fill(url)
    fill(url, "jun")
    assert copies(url) == 2 * NOTES
    loads.clear()
    with opened(url) as store:
        hits = find(store, "q17", limit=100)
        assert hits[0].text == "note n17" and all(hit.session.startswith("mina") for hit in hits)
        assert not loads
        assert best(store) == "note n17"
        assert loads


def test_copies_go_with_what_is_forgotten_or_erased(url):
    fill(url)
    fill(url, "jun")
    with tk.open(url) as store:
        memory = store.memory("mina")
        memory.forget(memory.recall("n17")[0])
        assert copies(url) == NOTES
        store.erase(user="jun")
        assert copies(url) == 0 and store.check().ok


def test_a_copied_store_is_refilled(url, postgres_server):
    fill(url)
    target = postgres_server.new_store()
    with opened(url) as store:
        store.copy(target)
    with opened(target) as store:
        assert best(store) == "note n17"
        store.drain()
    assert copies(target) == NOTES


def test_a_narrow_filter_or_a_lost_table_falls_back(pgvector_server, postgres_url):
    fill(postgres_url)
    with opened(postgres_url) as store:
        assert best(store, sessions=["mina10"]) == "note n17"
    with opened(postgres_url) as store:
        assert search(store).status(MINA).pending == 0  # it has now seen that there are copies
        run(postgres_url, "DROP TABLE {schema}.threadkeep_vectors")
        assert best(store) == "note n17"


def test_a_role_that_cannot_create_it_does_without(postgres_url, caplog):
    role = f"plain_{zlib.crc32(postgres_url.encode())}"
    run(postgres_url, f"CREATE ROLE {role}")
    run(postgres_url, "GRANT USAGE ON SCHEMA {schema} TO " + role)
    run(postgres_url, "GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO " + role)
    url = f"{postgres_url}&options=-crole%3D{role}"
    fill(url)
    with opened(url) as store:
        assert best(store) == "note n17"
        store.drain()
    assert run(postgres_url, "SELECT to_regclass('{schema}.threadkeep_vectors')") is None
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
