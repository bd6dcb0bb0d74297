"""A message that a node returns as plain data is stored once, and its write comes back exactly."""

import json
import random
from copy import deepcopy

import pytest

from tests.integrations.langgraph.graphs import chat, config, say
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRows
from threadkeep.integrations.adapter import SessionRows
from threadkeep.integrations.langgraph import ThreadkeepSaver


def calling(text, **style):
    function = {"name": "write", "arguments": json.dumps({"path": "가", "text": text}, **style)}
    return {"role": "assistant", "tool_calls": [{"id": "c", "function": function}], "content": ""}


FORMS = {
    "dict": lambda text: [{"role": "assistant", "content": text}],
    "lone dict": lambda text: {"role": "tool", "tool_call_id": "c", "content": text},
    "blocks": lambda text: [{"role": "assistant", "content": [{"type": "text", "text": text}]}],
    "tuple": lambda text: [("ai", text)],
    "string": lambda text: text,
    "arguments": lambda text: [calling(text)],
    "compact arguments": lambda text: [calling(text, ensure_ascii=False, separators=(",", ":"))],
}


class Recording(ThreadkeepSaver):
    def put_writes(self, config, writes, *task):
        self.given += [deepcopy(value) for channel, value in writes if channel == "messages"]
        super().put_writes(config, writes, *task)


def writes(store, thread="t"):
    listed = reversed(list(ThreadkeepSaver(store).list(config(thread))))
    return [value for one in listed for _, name, value in one.pending_writes if name == "messages"]


@pytest.mark.parametrize("length", [100, 2_000, 40_000])
@pytest.mark.parametrize("form", FORMS)
def test_the_text_is_in_no_row_and_the_writes_are_as_given(store, form, length):
    question, answer = (random.Random(seed).randbytes(length // 2).hex() for seed in (1, 2))
    saver = Recording(store)
    saver.given = []
    graph = chat(saver, lambda state: {"messages": FORMS[form](answer)})
    graph.invoke(say(question), config(), durability="sync")
    rows = repr(CheckpointRows(SessionRows(store.session("t"), "langgraph")).legible())
    assert question not in rows
    assert answer not in rows
    assert writes(store) == saver.given


def test_a_quote_outlives_an_edit_of_its_message_and_serves_a_copy(store):
    saver, text = ThreadkeepSaver(store), "first " * 200
    graph = chat(saver, lambda state: {"messages": FORMS["dict"](text)})
    reply = graph.invoke({"messages": "hello"}, config())["messages"][-1]
    graph.update_state(config(), {"messages": [reply.model_copy(update={"content": "second"})]})
    saver.copy_thread("t", "copy")
    for thread in ("t", "copy"):
        assert writes(store, thread)[1][0]["content"] == text
    assert store.check().ok
