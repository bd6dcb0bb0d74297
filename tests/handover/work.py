"""Builds sessions for the handover tests."""

import json

import threadkeep as tk

GOAL = "Fix the rounding bug in invoice INV-20417 without changing the API."
FAILURE = """\
tests/test_tax.py:31: in test_rounding
    assert total(items) == 1099
E   AssertionError: assert 1100 == 1099
1 failed in {seconds}s"""


def quarters(text):
    return len(text) // 4


def say(session, text, role="user"):
    return session.append({"role": role, "content": text})


def ask(session, name, arguments, id="call_1"):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": id, "type": "function", "function": function}
    return session.append({"role": "assistant", "content": None, "tool_calls": [call]})


def call(session, name, arguments, result, **options):
    """Returns the result's entry."""
    ask(session, name, arguments)
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return session.append({"role": "tool", "tool_call_id": "call_1", "content": text}, **options)


def fail_tests(session, times):
    results = (FAILURE.format(seconds=f"0.{n + 10}") for n in range(times))
    return [call(session, "run_tests", {"path": "tests"}, result) for result in results]


def debugging(session):
    say(session, GOAL)
    session.pin("Never edit the migrations.")
    runs = fail_tests(session, 3)
    session.note("decision", "Keep amounts in cents.", reason="Floats drift.", sources=[runs[0]])
    session.note("decision", "반올림은 마지막에 한 번만 한다.", sources=["src/tax.py:10-20"])
    session.note("failed attempt", "Use round().", by="assistant", reason="It rounds to even.")
    session.note("todo", "Check the credit notes.")
    return session


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings(member)


def shown(session, format="anthropic", policy=None):
    request = session.context(format, policy=policy or tk.Policy(recall=0)).request
    texts = strings(request.get("messages") or request.get("contents") or request["input"])
    return "\n".join(text for text in texts if len(text) > 12)


def edited(packet, edit):
    value = json.loads(packet.to_json())
    edit(value)
    return tk.Packet.from_json(json.dumps(value))


def texts(items):
    return [item.text for item in items]
