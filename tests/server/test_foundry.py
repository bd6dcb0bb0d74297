"""Stores, items, search and access, through the real Azure client."""

from datetime import UTC, datetime, timedelta

import pytest
from azure.ai.projects import AIProjectClient
from azure.ai.projects.models import MemorySearchOptions, UserProfileMemoryItem
from azure.core.credentials import AccessToken
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ResourceExistsError,
    ResourceNotFoundError,
)

import threadkeep as tk
from tests.server.foundry_kit import (
    ME,
    add,
    begin,
    connect,
    contents,
    create,
    outcome,
    rows_of,
    search,
    settle,
)
from tests.server.kit import TOKEN, ok, refusal
from threadkeep._namespaces import subnamespaces
from threadkeep._server.foundry import stores
from threadkeep._storage import clock


@pytest.fixture
def api(site):
    api = connect(site)
    create(api)
    return api


def refused(call, *arguments, **options):
    with pytest.raises(HttpResponseError) as raised:
        call(*arguments, **options)
    assert raised.value.error.code and raised.value.error.message
    return raised.value.status_code


def test_a_store_is_created_read_changed_and_deleted(site):
    api = connect(site)
    made = create(
        api, "여행.v1", user_profile_details="Food", default_ttl_seconds=timedelta(days=1)
    )
    assert made == api.get("여행.v1") and made.object == "memory_store"
    assert abs(made.created_at - datetime.now(UTC)) < timedelta(minutes=5)
    options = made.definition.options
    assert (options.user_profile_details, options.procedural_memory_enabled) == ("Food", True)
    assert options.default_ttl_seconds == timedelta(days=1)
    assert outcome(begin(api, "제주도에 가요.", name="여행.v1")) == [("create", "제주도에 가요.")]
    with pytest.raises(ResourceExistsError):
        create(api, "여행.v1")

    api.update("여행.v1", description="Trips")
    changed = api.update("여행.v1", metadata={"team": "a"})
    assert (changed.id, changed.description, changed.metadata) == (made.id, "Trips", {"team": "a"})
    assert api.delete("여행.v1").deleted
    for call in (api.get, api.delete, api.update):
        with pytest.raises(ResourceNotFoundError):
            call("여행.v1")
    create(api, "여행.v1")
    assert contents(api, name="여행.v1") == []


def test_a_token_credential_works_and_a_wrong_token_does_not(site, api):
    class Credential:
        def get_token(self, *scopes, **options):
            return AccessToken(TOKEN, 2**32)

    with AIProjectClient(f"{site.url}/foundry", Credential(), use_env_settings=False) as client:
        assert client.beta.memory_stores.get("notes", enforce_https=False).name == "notes"
    with pytest.raises(ClientAuthenticationError):
        connect(site, "wrong").get("notes")


def test_stores_are_paged(site):
    api = connect(site)
    made = [create(api, name) for name in "cadbe"]
    pages = [[one.name for one in page] for page in api.list(limit=2, order="asc").by_page()]
    assert pages == [["c", "a"], ["d", "b"], ["e"], []]
    assert [one.name for one in api.list(limit=3)] == list("ebdac")
    assert [one.name for one in api.list(limit=1, order="asc", before=made[2].id)] == ["c", "a"]
    assert [one.name for one in api.list(before=made[2].id)] == ["e", "b"]


def test_an_item_is_created_read_changed_and_deleted(api):
    made = add(api, "Allergic to peanuts.")
    assert isinstance(made, UserProfileMemoryItem) and made.scope == "mina"
    assert api.get_memory("notes", made.memory_id) == made == add(api, "Allergic to peanuts.")
    changed = api.update_memory("notes", made.memory_id, content="Allergic to walnuts.")
    assert (changed.memory_id, changed.content) == (made.memory_id, "Allergic to walnuts.")
    assert (search(api, "walnuts"), search(api, "peanuts")) == (["Allergic to walnuts."], [])
    gone = api.delete_memory("notes", made.memory_id)
    assert (gone.memory_id, gone.deleted) == (made.memory_id, True)
    for call in (api.get_memory, api.delete_memory):
        assert refused(call, "notes", made.memory_id) == refused(call, "notes", "mem_1") == 404
    assert search(api, "walnuts") == contents(api) == []


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_items_are_paged_by_kind_and_while_they_are_deleted(api, order):
    kinds = ["user_profile", "chat_summary", "procedural"] * 3
    made = [add(api, f"Item {n}.", kind=kind) for n, kind in enumerate(kinds)]
    made = made if order == "asc" else made[::-1]
    texts = [item.content for item in made]
    for kind in kinds[:3]:
        wanted = [item.content for item in made if item.kind == kind]
        assert contents(api, kind=kind, limit=2, order=order) == wanted
    assert contents(api, limit=2, order=order, before=made[5].memory_id) == texts[:5]
    seen = []
    for item in api.list_memories("notes", scope="mina", limit=2, order=order):
        seen.append(item.content)
        api.delete_memory("notes", item.memory_id)
    assert (seen, contents(api)) == (texts, [])


def test_search(api):
    add(api, "Drinks dark roast coffee.")
    add(api, "회의는 Slack에서 해요.", kind="chat_summary")
    add(api, "Offer decaf with every coffee order.", kind="procedural")
    coffee = ["Drinks dark roast coffee.", "Offer decaf with every coffee order."]
    assert search(api, "Which coffee?") == search(api) == coffee
    assert search(api, "coffee", options=MemorySearchOptions(max_memories=1)) == coffee[:1]
    parts = [{"type": "input_text", "text": "회의를 어디서 하죠?"}, {"type": "input_image"}]
    asked = [
        {"type": "function_call_output", "call_id": "1", "output": "coffee"},
        {"type": "message", "role": "user", "content": parts},
    ]
    first = api.search_memories("notes", scope="mina", items=asked)
    assert [one.memory_item.kind for one in first.memories] == ["chat_summary"]
    further = {"previous_search_id": first.search_id}
    assert search(api, "roast", **further) == [coffee[0], "회의는 Slack에서 해요."]
    add(api, "Rides a bicycle.", scope="jun")
    assert search(api, "roast", scope="jun", **further) == search(api, "roast", scope="new") == []


def test_search_uses_the_servers_embedder(start):
    def embed(texts):
        return [[1.0, 0.0] if "coffee" in t or "drink" in t else [0.0, 1.0] for t in texts]

    with tk.open(":memory:", embedder=embed) as store:
        api = connect(site := start(store=store))
        create(api)
        add(api, "Rides a bicycle.")
        add(api, "Loves coffee.")
        store.drain()
        assert search(api, "drink")[0] == "Loves coffee."
        site.close()


def test_stores_and_scopes_are_apart_from_each_other_and_from_v1(site, api):
    create(api, "other")
    made, update = add(api, "Keeps a quokka."), begin(api, "I feed the quokka.")
    outcome(update)
    add(api, "Keeps a cat.", name="other")
    site.store.memory("mina").remember("Keeps a wombat.")
    assert search(api, "quokka", name="other") == search(api, "quokka", scope="Mina") == []
    assert search(api, "wombat") == site.store.memory("mina").recall("quokka") == []
    assert refused(api.get_memory, "other", made.memory_id) == 404
    polled = site.service().get(f"/foundry/memory_stores/other/updates/{update.update_id}")
    assert refusal(polled) == (404, "not_found")
    assert site.store.sessions() == []


def test_the_placeholder_is_the_callers_user(site, api):
    mina, for_mina = connect(site, site.token("mina")), connect(site, user="mina")
    assert add(mina, "Keeps a quokka.", ME).scope == "mina"
    assert contents(for_mina, ME) == contents(mina) == contents(api) == ["Keeps a quokka."]
    assert contents(connect(site, site.token("jun")), ME) == []
    assert add(for_mina, "Ships on Fridays.", "team").scope == "team"
    assert refused(add, api, "For nobody.", ME) == 400
    for misspelt in ("{{$userid}}", "{{ $userId }}", "app-{{$userId}}"):
        assert refused(add, for_mina, "For everybody.", misspelt) == 400


def test_a_users_token_reaches_no_other_scope_and_manages_no_store(site, api):
    made, update = add(api, "Keeps a quokka."), begin(api, "I feed the quokka.")
    outcome(update)
    jun = connect(site, site.token("jun"))
    for scope in ("mina", "team", "jun ", "Jun", "jun/../mina", "jun\0"):
        for call in (contents, lambda api, scope: add(api, "Mine.", scope)):
            assert refused(call, jun, scope) == 403
        assert refused(search, jun, "quokka", scope) == refused(begin, jun, "Hi.", scope) == 403
        assert refused(jun.delete_scope, "notes", scope=scope) == 403
    assert refused(jun.get_memory, "notes", made.memory_id) == 404
    assert refused(jun.update_memory, "notes", made.memory_id, content="Mine.") == 404
    assert refused(jun.delete_memory, "notes", made.memory_id) == 404
    assert refused(begin, jun, "Hi.", ME, previous_update_id=update.update_id) == 400
    assert refused(create, jun, "mine") == refused(list, jun.list()) == 403
    assert {refused(call, "notes") for call in (jun.get, jun.update, jun.delete)} == {403}
    assert len(contents(api)) == 2


def test_memories_expire(site, monkeypatch):
    api = connect(site)
    create(api, default_ttl_seconds=timedelta(hours=1))
    made, update = add(api, "Keeps a quokka."), begin(api, "I feed the quokka.")
    assert outcome(update) and len(search(api, "quokka")) == 2
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 3_601 * clock.SECOND)
    assert search(api, "quokka") == search(api) == contents(api) == []
    assert refused(api.get_memory, "notes", made.memory_id) == 404
    polled = site.service().get(f"/foundry/memory_stores/notes/updates/{update.update_id}")
    assert ok(polled)["result"]["memory_operations"] == []
    assert "quokka" in str(site.store.export(user="mina"))
    site.store.prune(idle=10**9, user="mina")
    assert "quokka" not in str(site.store.export(user="mina"))


@pytest.mark.parametrize("how", ["scope", "store", "user"])
def test_deleting_leaves_nothing_behind(start, any_store, how):
    api = connect(start(store=any_store))
    create(api, "other")
    add(api, "Keeps a cat.", "jun", name="other")
    if how != "store":
        create(api)
    before = rows_of(any_store)
    if how == "store":
        create(api)
        add(api, "Keeps a dog.", "jun")
    add(api, "Keeps a quokka.")
    outcome(begin(api, "I feed the quokka."))
    settle(any_store)
    begin(api, "My wombat waits.", update_delay=600, polling=False)
    assert search(api, "quokka") and any_store.check().ok
    [exported] = any_store.export(user="mina")["annexes"]
    assert (exported["memory_store"], exported["scope"]) == ("notes", "mina")
    assert len(exported["memories"]) == 2 and "My wombat waits." in str(exported)

    if how == "scope":
        assert api.delete_scope("notes", scope="mina").deleted
        assert api.delete_scope("notes", scope="never used").scope == "never used"
    elif how == "store":
        api.delete("notes")
    else:
        any_store.erase(user="mina")
    assert rows_of(any_store) == before and any_store.check().ok
    assert contents(api, "jun", "other") == ["Keeps a cat."]


def test_an_interrupted_deletion_of_a_store_is_finished_by_a_job(site, monkeypatch):
    api, erase = connect(site), subnamespaces.Subnamespace.erase
    before = rows_of(site.store)
    create(api)
    add(api, "Keeps a quokka.")

    def fail_once(subnamespace):
        monkeypatch.setattr(subnamespaces.Subnamespace, "erase", erase)
        raise tk.UnavailableError("The database went away.")

    monkeypatch.setattr(subnamespaces.Subnamespace, "erase", fail_once)
    monkeypatch.setattr(stores, "_REMOVAL_TAKEN_OVER", 2 * clock.SECOND)
    assert refused(api.delete, "notes") == 503
    settle(site.store)
    assert rows_of(site.store) == before


def test_bad_input_is_refused(api):
    for name in ("", "a/b", "a:b", "..", "a b", "x" * 257):
        assert refused(create, api, name) == 400
    assert refused(create, api, "late", default_ttl_seconds=timedelta(seconds=-1)) == 400
    for content, scope, kind in [
        (" ", "a", "procedural"),
        ("A.", "", "procedural"),
        ("A.", "a", ""),
    ]:
        assert refused(add, api, content, scope, kind) == 400
    for items in ([{"content": "Hi."}], [{"role": "user", "content": 5}], [{"role": ["user"]}]):
        assert refused(begin, api, items) == refused(search, api, items) == 400
    assert refused(begin, api, "Hi.", update_delay=-1) == refused(contents, api, limit=101) == 400
    assert refused(search, api, "Hi.", name="missing") == 404
