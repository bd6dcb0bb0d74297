import threadkeep as tk
from tests.handover.work import GOAL, call, fail_tests, quarters, say, shown
from threadkeep._rules import violations

POLICY = tk.Policy(budget=2_500, handover=True, count_tokens=quarters)


def work(session, turns):
    for turn in range(turns):
        say(session, f"Try again, number {turn}. " + "There is more to say. " * 20)
        fail_tests(session, 1)
        say(session, "It still fails. " * 20, "assistant")
        context = session.context("anthropic", policy=POLICY)
        assert context.tokens <= POLICY.budget
        assert violations("anthropic", context.request) == []


def test_dropped_turns_become_a_record_whose_counts_stay_exact(store, session):
    say(session, GOAL)
    session.pin("Never edit the migrations.")
    work(session, 40)
    text = shown(session, policy=POLICY)
    packet, _, verbatim = text.partition("</threadkeep:record>")
    assert f'user (opening request): "{GOAL}"' in packet
    assert f"({40 - verbatim.count('It still fails. ' * 20)} times)" in packet
    assert text.count("Never edit the migrations.") == 1
    head = session.head
    assert shown(store.session("test"), policy=POLICY) == text
    assert session.head == head


def test_a_withdrawn_message_does_not_live_on_in_the_packet(session):
    say(session, GOAL)
    seq = call(session, "find", {}, {"order_id": "QX-99120"})
    work(session, 20)
    assert "order_id: QX-99120" in shown(session, policy=POLICY)
    session.withdraw(seq)
    assert "QX-99120" not in shown(session, policy=POLICY)
    work(session, 20)
    text = shown(session, policy=POLICY)
    assert "QX-99120" not in text
    assert GOAL in text
