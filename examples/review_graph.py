"""A graph with a review cycle, an approval, a subgraph that shares the store, a cached node and
a rewind. Its nodes are plain functions, so it needs no model and no key.

    pip install '.[langgraph]'    # in the clone
    python examples/review_graph.py
"""

import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import CachePolicy, Command, interrupt

import threadkeep as tk
from threadkeep.integrations.langgraph import ThreadkeepCache, ThreadkeepSaver, ThreadkeepStore


class Draft(MessagesState):
    topic: str
    facts: str
    missing: list[str]
    published: bool


def research(state: Draft) -> dict:
    print(f"Researching {state['topic']}, which is slow.")
    return {"facts": f"The {state['topic']} opens on 1 March."}


def write(state: Draft) -> dict:
    return {"messages": [AIMessage(" ".join([state["facts"], *state.get("missing", [])]))]}


def check_rules(state: Draft, config: RunnableConfig, *, store: BaseStore) -> dict:
    rules = store.search(("users", config["configurable"]["user_id"], "rules"))
    draft = state["messages"][-1].text
    return {"missing": [rule.value["line"] for rule in rules if rule.value["line"] not in draft]}


def approve(state: Draft) -> dict:
    return {"published": interrupt({"publish": state["messages"][-1].text})}


def build(store: tk.Store) -> CompiledStateGraph:
    # The subgraph is given no store or checkpointer. It uses those of the graph around it.
    review = StateGraph(Draft).add_node(check_rules).add_edge(START, "check_rules").compile()
    builder = StateGraph(Draft)
    by_topic = CachePolicy(key_func=lambda state: state["topic"], ttl=3600)
    builder.add_node(research, cache_policy=by_topic)
    builder.add_node(write).add_node("review", review).add_node(approve)
    builder.add_edge(START, "research").add_edge("research", "write").add_edge("write", "review")
    builder.add_conditional_edges("review", lambda s: "write" if s["missing"] else "approve")
    builder.add_edge("approve", END)
    return builder.compile(
        checkpointer=ThreadkeepSaver(store),
        store=ThreadkeepStore(store),
        cache=ThreadkeepCache(store),
    )


def main(path: Path) -> None:
    config = {"configurable": {"thread_id": "notice-1", "user_id": "mina"}}
    request = {"topic": "Jeju office", "messages": [HumanMessage("Announce the new office.")]}
    with tk.open(path) as store:
        graph = build(store)
        graph.store.put(("users", "mina", "rules"), "contact", {"line": "Questions go to Mina."})
        waiting = graph.invoke(request, config)
        print("Waiting for approval:", waiting["__interrupt__"][0].value["publish"])

    # The approval may come days later, to another process.
    with tk.open(path) as store:
        graph = build(store)
        print("Published:", graph.invoke(Command(resume=True), config)["published"])

        before = [step for step in graph.get_state_history(config) if step.next == ("write",)][-1]
        rewound = graph.update_state(before.config, {"facts": "The Jeju office opens in May."})
        graph.invoke(None, {"configurable": {**config["configurable"], **rewound["configurable"]}})
        print("After the rewind:", store.session("notice-1").messages("openai-chat")[-1]["content"])

        other = {"configurable": {"thread_id": "notice-2", "user_id": "mina"}}
        print("From the cache:", graph.invoke(request, other)["facts"])

        store.erase(user="mina")
        print("Left after erasure:", len(store.sessions()) + len(graph.store.search(())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "agent.db")
