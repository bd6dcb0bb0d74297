"""The parts of the public API that a server of anyone's needs, without HTTP."""

import pytest

import threadkeep as tk
from tests.agent.kit import calling, scripted
from tests.server.kit import said


def test_tokens_are_issued_listed_and_revoked(store):
    mine, other = store.issue_token("mina", label="phone"), store.issue_token("jun", ttl=60)
    assert [(one.id, one.label) for one in store.tokens("mina")] == [(mine.id, "phone")]
    with pytest.raises(tk.NotFoundError):
        store.revoke_token(other.id, user="mina")
    assert store.revoke_token(mine.id).user == "mina"
    assert [one.id for one in store.tokens()] == [other.id]


def test_a_session_describes_itself_and_its_forks(store):
    session = store.session("a", user="mina")
    session.append([said("One"), said("Two", "assistant")])
    info = session.fork("b", at=1).info()
    assert (info.parent, info.forked_at, info.head, info.isolated) == ("a", 1, 1, False)
    assert store.session("c", private=True).info().isolated
    gone = session.fork("d")
    store.delete("d")
    assert session.forks() == ["b"]
    with pytest.raises(tk.NotFoundError):
        gone.info()


def test_entries_are_narrowed_by_kind(store):
    session = store.session("a")
    message, pin = session.append(said("One")), session.pin("Be brief.")
    session.withdraw(pin), session.replace(message, said("Two")), session.note("step", "Done.")
    for kinds in (["replace", "withdraw"], ["pin", "note"], ["message", "note"], []):
        for start in (1, 4):
            wanted = [entry for entry in session.entries(start) if entry.kind in kinds]
            assert session.entries(start, kinds=kinds) == wanted
    for bad in ("pin", ["pins"], 7):
        with pytest.raises(tk.InputError, match="kinds"):
            session.entries(kinds=bad)


def test_an_approver_can_be_held_to_some_tools(store):
    @tk.tool(approval=True)
    def pay() -> str:
        """Send money."""
        return "paid"

    session = store.session("a")
    scripted([calling("pay")], pay).run(session, "Pay.")
    [waiting] = session.pending()
    with pytest.raises(tk.PermissionsError):
        session.approve(waiting, only=["look"])
    assert session.pending() == [waiting]
    session.approve(waiting, only=["pay"])
    session.approve(waiting, only=[])  # a repeat lets nothing more run
    assert session.pending() == []


def test_verify_reads_only_what_it_may(store):
    session = store.session("a")
    session.append(said("Book a flight."))
    packet = session.handover()
    assert store.verify(packet, readable=lambda id: id == "a").ok
    refused = store.verify(packet, readable=lambda id: False)
    store.delete("a")
    assert refused == store.verify(packet)


def test_tools_outside_a_session_keep_none_of_its_words(store):
    store.session("a", user="mina", private=True).append(said("I live in Busan."))
    memory = store.memory("mina")
    _, search_history, remember, _ = memory.tools("a", outside=True)
    assert "Busan" not in search_history("Busan")
    remember("Lives by the sea", quote="I live in Busan.")
    assert [(one.trust, one.sources[0].session) for one in memory.list()] == [("assistant", None)]
