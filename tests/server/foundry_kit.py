"""The unmodified Azure client, pointed at a server on loopback."""

from azure.ai.projects import AIProjectClient
from azure.ai.projects.models import MemoryStoreDefaultDefinition, MemoryStoreDefaultOptions
from azure.core.credentials import AzureKeyCredential
from azure.core.pipeline.policies import AzureKeyCredentialPolicy

from tests.server.kit import TOKEN
from tests.waiting import until

ME = "{{$userId}}"


def connect(site, token=TOKEN, user=None):
    credential = AzureKeyCredential(token)
    client = AIProjectClient(
        f"{site.url}/foundry",
        credential,
        authentication_policy=AzureKeyCredentialPolicy(
            credential, "Authorization", prefix="Bearer"
        ),
        headers={"x-memory-user-id": user} if user else {},
        polling_interval=0.05,
        retry_total=0,
        use_env_settings=False,
    )
    return site.enter_context(client).beta.memory_stores


def create(api, name="notes", chat_model="chat", **options):
    chosen = {"user_profile_enabled": True, "chat_summary_enabled": True} | options
    definition = MemoryStoreDefaultDefinition(
        chat_model=chat_model, embedding_model="embed", options=MemoryStoreDefaultOptions(**chosen)
    )
    return api.create(name=name, definition=definition)


def add(api, content, scope="mina", kind="user_profile", name="notes"):
    return api.create_memory(name, scope=scope, content=content, kind=kind)


def begin(api, items, scope="mina", name="notes", update_delay=0, **options):
    return api.begin_update_memories(
        name, scope=scope, items=items, update_delay=update_delay, **options
    )


def outcome(poller):
    poller.wait(60)
    assert poller.done()
    return [(one.kind, one.memory_item.content) for one in poller.result().memory_operations]


def contents(api, scope="mina", name="notes", **options):
    return [item.content for item in api.list_memories(name, scope=scope, **options)]


def search(api, items=None, scope="mina", name="notes", **options):
    found = api.search_memories(name, scope=scope, items=items, **options)
    return [one.memory_item.content for one in found.memories]


def settle(store):
    until(lambda: not store.jobs())


def rows_of(store):
    backend = store._db.backend
    return {
        (partition, key)
        for partition in list(backend.partitions())
        for key, _ in backend.scan(partition, b"\0", b"\xff" * 256, limit=100_000)
    }
