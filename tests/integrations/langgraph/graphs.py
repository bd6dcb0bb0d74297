"""Small graphs that several test modules run."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph, add_messages


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


CHANNELS = {
    "list": Annotated[list, add_messages],
    "delta": Annotated[list, DeltaChannel(add_batches, snapshot_frequency=7)],
    "transcript": Annotated[list, TranscriptChannel],
}


def echo(state):
    return {"messages": [AIMessage(f"re: {state['messages'][-1].text}")]}


def chat(saver, node=echo, channel="list", **fields):
    state = TypedDict("State", {"messages": CHANNELS[channel], **fields})
    builder = StateGraph(state).add_node("model", node).add_edge(START, "model")
    return builder.compile(checkpointer=saver)


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread, **more}}


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(state):
    return [message.text for message in state["messages"]]


def shown(store, thread="t"):
    """The session's messages, as a process without LangChain sees them."""
    return [message["content"] for message in store.session(thread).messages("openai-chat")]


def stored_bytes(store):
    backend = store._db.backend
    return sum(
        len(key) + len(value)
        for partition in backend.partitions()
        for key, value in backend.scan(partition, b"\0", b"\xff" * 200, limit=10**6)
    )
