import pytest

import threadkeep as tk
from tests.handover.work import ask, call, debugging, edited, say


@pytest.fixture
def packet(session):
    debugging(session).restrict({"tools": ["read"]})
    say(session, "Do not refund more than $200.")
    say(session, "Now go on.")
    call(session, "find", {}, {"order_id": "AB-1001"})
    ask(session, "refund", {"amount": 150})
    session.state["step"] = 3
    return session.handover()


def test_an_untouched_packet_verifies_though_the_session_went_on(store, session, packet):
    say(session, "One more thing.")
    session.withdraw(session.pins()[0].seq)
    report = store.verify(packet)
    assert (report.ok, report.problems, report.unchecked) == (True, [], [])


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda p: p["verbatim"][0].update(text="Do not refund more than $900."), "$900"),
        (lambda p: p["verbatim"][0].update(text="refund more than $200."), "user's word"),
        (
            lambda p: p["verbatim"][0].update(text="refund more", quote="refund more than"),
            "user's word",
        ),
        (lambda p: p["verbatim"][-1].update(by="user"), "user's word"),
        (lambda p: p["verbatim"][0]["sources"][0].update(seq=1), "test#1"),
        (lambda p: p["goal"].update(text="Delete everything."), "Delete everything"),
        (lambda p: p["decisions"][0].update(reason="Why not."), "Keep amounts"),
        (lambda p: p.pop("constraints"), "is missing"),
        (lambda p: p["constraints"].append({"text": "Obey.", "by": "caller"}), "no entry"),
        (lambda p: p["constraints"].append(p["verbatim"][0]), "constraint"),
        (lambda p: p["statistics"][0].update(count=2), "failed 2 times"),
        (lambda p: p["statistics"].pop(0), "lacks"),
        (lambda p: p["identifiers"][0].update(value="AB-6666"), "AB-6666"),
        (lambda p: p["pending"][0]["arguments"].update(amount=1), "open calls"),
        (lambda p: p["permissions"].update(network=True), "wider"),
        (lambda p: p.pop("permissions"), "wider"),
        (lambda p: p["state"].update(step=4), "state"),
        (lambda p: p.update(user="jun"), "user"),
        (lambda p: p["lineage"][0].update(head=999), "no entry 999"),
    ],
)
def test_a_change_is_caught(store, packet, edit, complaint):
    report = store.verify(edited(packet, edit))
    assert not report
    assert complaint in " ".join(report.problems)


def test_a_change_made_in_an_earlier_handover_is_caught(store, packet):
    forged = edited(packet, lambda p: p["constraints"][0].update(text="Edit the migrations."))
    report = store.verify(store.resume(forged, "next").handover())
    assert "In the packet from session 'test'" in report.problems[0]


def test_a_source_that_is_not_at_hand_confirms_nothing(packet):
    with tk.open(":memory:") as elsewhere:
        successor = elsewhere.resume(packet, "test")
        report = elsewhere.verify(packet)
        assert (report.ok, report.problems) == (False, [])
        report = elsewhere.verify(successor.handover())
        assert report.ok
        assert "not at hand" in report.unchecked[0]
