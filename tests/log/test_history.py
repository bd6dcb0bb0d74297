"""Edits, pins, notes, forks, and reading as of an earlier entry."""

import dataclasses
import random

import pytest

import threadkeep as tk
from tests.histories import assistant, user
from threadkeep._log import reader


def test_an_edit_is_a_new_entry_and_the_past_stays(any_store):
    session = any_store.session("s")
    session.append([user("my card is 1234"), assistant("noted"), user("thanks")])
    replaced = session.replace(1, user("my card is ****"))
    session.replace(replaced, user("no card " * 1000))
    session.withdraw(2)
    assert session.messages() == [user("no card " * 1000), user("thanks")]
    assert session.messages(at=4)[:2] == [user("my card is ****"), assistant("noted")]
    assert session.messages(at=1) == [user("my card is 1234")]
    assert session.messages(at=0) == []
    edits = [(entry.kind, entry.target) for entry in session.entries(4)]
    assert edits == [("replace", 1), ("replace", 1), ("withdraw", 2)]
    assert "1234" not in str(session.context("anthropic").request)


def test_an_edit_that_makes_no_sense_writes_nothing(session):
    session.append([user("hi"), assistant("hello")])
    session.state["step"] = 1
    session.withdraw(2)
    for error, edit in [
        (tk.NotFoundError, lambda: session.withdraw(2)),
        (tk.NotFoundError, lambda: session.replace(2, assistant("back"))),
        (tk.NotFoundError, lambda: session.withdraw(99)),
        (tk.InputError, lambda: session.withdraw(3)),
        (tk.InputError, lambda: session.withdraw(-1)),
        (tk.InputError, lambda: session.replace(1, assistant("other side"))),
        (tk.InputError, lambda: session.replace(1, None)),
        (tk.InputError, lambda: session.messages(at=99)),
        (tk.ConflictError, lambda: session.withdraw(1, expect=2)),
    ]:
        with pytest.raises(error):
            edit()
    assert session.head == 4


def test_pins_and_notes_are_kept_once_and_can_be_edited(any_store):
    session = any_store.session("s")
    pin, note = session.pin("Never refund."), session.note("decision", "Use v2.")
    assert (session.pin("Never refund."), session.note("decision", "Use v2.")) == (pin, note)
    session.replace(pin, "Refund up to $200.")
    session.withdraw(note)
    assert [kept.text for kept in session.pins()] == ["Refund up to $200."]
    assert [kept.text for kept in session.pins(at=note)] == ["Never refund."]
    assert session.notes() == session.messages() == []
    assert [(kept.kind, kept.text) for kept in session.notes(at=note)] == [("decision", "Use v2.")]


def test_a_fork_has_the_past_and_a_future_of_its_own(any_store):
    parent = any_store.session("parent", user="mina")
    parent.state["step"] = 1
    parent.pin("Be kind.")
    parent.append([user("big " * 5000), assistant("two"), user("three")])
    parent.state["step"] = 2
    fork = parent.fork("fork", at=4)  # in the middle of a batch
    assert fork.append(user("instead"), expect=4) == 5
    fork.withdraw(4)
    parent.replace(3, user("small"))

    fork = any_store.session("fork", user="mina")
    assert fork.messages() == [user("big " * 5000), user("instead")]
    assert (dict(fork.state), [pin.text for pin in fork.pins()]) == ({"step": 1}, ["Be kind."])
    assert parent.messages() == [user("small"), assistant("two"), user("three")]
    assert {info.id: info.parent for info in any_store.sessions()} == {
        "fork": "parent",
        "parent": None,
    }
    with pytest.raises(tk.ConflictError, match="already exists"):
        parent.fork("fork")


def test_a_past_request_is_built_again_exactly(any_store):
    session, sent = any_store.session("s"), {}
    policy = tk.Policy(budget=1500)
    for n in range(10):
        session.append(user(f"question {n} " + "word " * 200))
        context = session.context("anthropic", system="Be brief.", policy=policy)
        sent[session.head] = context.request
        session.append(assistant("answer"))
    assert any(entry.kind == "reduction" for entry in session.entries())
    head = session.head
    assert {seq: session.context(at=seq).request for seq in sent} == sent
    assert session.head == head


def _change(session, messages, state, chooser):
    """Make one random write, and return what the session should then hold."""
    messages, state, head = dict(messages), dict(state), session.head
    text = f"{chooser.random()} " * chooser.choice([1, 1, 300])
    key, roll = f"k{chooser.randrange(6)}", chooser.random()
    if roll < 0.15 and messages:
        messages[seq := chooser.choice(list(messages))] = user(text)
        session.replace(seq, user(text))
    elif roll < 0.25 and messages:
        del messages[seq := chooser.choice(list(messages))]
        session.withdraw(seq)
    elif roll < 0.35 and key in state:
        del state[key], session.state[key]
    elif roll < 0.75:
        state[key] = session.state[key] = text
    else:
        batch = [user(f"{n} {text}") for n in range(chooser.randint(1, 4))]
        session.append(batch)
        return [
            ({**messages, **dict(enumerate(batch[:length], head + 1))}, state)
            for length in range(1, len(batch) + 1)
        ]
    return [(messages, state)]


@pytest.mark.parametrize("seed", range(8))
def test_random_trees_of_forks_match_a_plain_model(store, seed):
    chooser = random.Random(seed)
    pasts = {"0": [({}, {})]}  # by session, what it held as of each entry
    sessions = {"0": store.session("0", user="mina")}
    for step in range(1, 300):
        id = chooser.choice(list(pasts)[-3:])
        if chooser.random() < 0.04:
            at = chooser.choice([len(pasts[id]) - 1, chooser.randrange(len(pasts[id]))])
            sessions[str(step)] = sessions[id].fork(str(step), at=at)
            pasts[str(step)] = pasts[id][: at + 1]
        else:
            pasts[id] += _change(sessions[id], *pasts[id][-1], chooser)
    for id, past in pasts.items():
        for session in (sessions[id], store.session(id)):
            assert session.head == len(past) - 1
            for at in [*chooser.choices(range(len(past)), k=8), session.head]:
                messages, state = past[at]
                assert session.messages(at=at) == list(messages.values())
                assert list(session.state.snapshot(at=at).items()) == list(state.items())


def test_a_reworded_note_keeps_its_speaker_reason_and_sources(session):
    details = {"by": "user", "reason": "Long legs.", "sources": ["a.py:1-2"], "irreversible": True}
    seq = session.note("decision", "Aisle.", **details)
    [before] = session.notes()
    session.replace(seq, "An aisle seat.")
    assert session.notes() == [dataclasses.replace(before, text="An aisle seat.")]


@pytest.mark.parametrize("order", [sorted, reversed])
def test_notes_and_edits_each_read_a_bounded_amount(store, monkeypatch, order):
    decoded, read_row = [], reader.read_row
    monkeypatch.setattr(reader, "read_row", lambda row: decoded.append(1) or read_row(row))
    session, count = store.session("s"), 60
    seqs = [session.append(user(f"message {n}")) for n in range(count)]
    for seq in order(seqs):
        session.replace(seq, user("redacted"))
        assert session.note("step", f"step {seq}") == session.note("step", f"step {seq}")
    assert session.messages() == [user("redacted")] * count
    assert len(decoded) < 15 * count


def test_a_repeat_is_judged_by_what_stands_whoever_changed_it(store):
    ours, theirs = store.session("s"), store.session("s")
    first = ours.pin("Be brief.")
    theirs.replace(first, "Be kind.")
    assert ours.pin("Be kind.") == first != ours.pin("Be brief.")
    theirs.withdraw(first)
    with pytest.raises(tk.NotFoundError, match="withdrawn"):
        ours.replace(first, "Be calm.")
    assert ours.pin("Be kind.") == ours.head


def test_a_pin_cannot_be_edited_into_a_copy_of_another(session):
    first, second = session.pin("A"), session.pin("B")
    session.replace(second, "B")

    with pytest.raises(tk.InputError, match=f"Entry {first} pins that text already"):
        session.replace(second, "A")

    assert [pin.text for pin in session.pins()] == ["A", "B"]
