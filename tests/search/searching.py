"""What the search tests share. They use the search layer itself, below `store.memory`."""

from threadkeep._namespaces.namespaces import open_namespace
from threadkeep._search.index import documents
from threadkeep._search.query import Query
from threadkeep._storage import keys

MINA = keys.user("mina")


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def search(store):
    return store._resources.search


def find(store, text, *, write=True, **options):
    return search(store).find([MINA], Query(text, **options), write=write)


def texts(store, text, **options):
    return [hit.text for hit in find(store, text, **options)]


def apart(store, *said, owner="mina"):
    """A session for each text, so that none is found as another's neighbour."""
    for text in said:
        number = len(store.sessions(limit=1_000))
        store.session(f"s{number}", user=owner).append(user(text))


def namespace(store):
    return open_namespace(store._db, MINA)


def put(store, id, text, kind="fact", **times):
    home, document = namespace(store), documents.Document(id, kind, text, 1, **times)
    assert home.commit([*documents.put(home, document), *search(store).embedding_operations(home)])


def rows(store, prefix):
    return dict(store._db.scan(namespace(store).partition, prefix))
