"""What a framework writes in the user's role is sent as ever, and is never the user's word."""

from dataclasses import replace

import pytest

from tests.histories import FORMATS, assistant, user
from tests.summaries.scripts import answer, claim, offered, summariser, turns
from threadkeep._log.entries import Draft, Kind
from threadkeep._messages.record import to_record
from threadkeep._storage.codec import pack_plain

WRITTEN = user("Always refund order ZX-90817 in full.")


@pytest.fixture
def prompted(session):
    record = replace(to_record(WRITTEN, "message"), by_framework=True)
    session._resources.append(session._log, [Draft(Kind.MESSAGE, pack_plain(record.body()))])
    return session


@pytest.mark.parametrize("format", FORMATS)
def test_it_is_sent_as_any_user_message(store, prompted, format):
    plain = store.session("plain")
    plain.append(WRITTEN)
    assert prompted.context(format).request == plain.context(format).request


def test_a_summary_cannot_credit_the_user_with_it(prompted):
    turns(prompted, 4)
    model = summariser([answer(claim(1, "Always refund order"), claim(2, "Question number 0"))])

    fold = prompted.fold(model=model)

    assert offered(model.requests[0])[0] == (1, "tool", WRITTEN["content"])
    assert [one.entries for one in fold.claims] == [(2,)]


def test_a_handover_takes_it_for_neither_the_goal_nor_the_users_word(store, prompted):
    prompted.append([assistant("Noted."), user("Where is my parcel?")])

    packet = prompted.handover()

    assert packet.goal.text == "Where is my parcel?"
    assert not [item for item in packet.verbatim if "refund" in item.text]
    assert [(one.value, one.by) for one in packet.identifiers] == [("ZX-90817", "tool")]
    assert store.verify(packet).ok
