"""However a thread's messages are moved about, each model call is in the ledger once."""

from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from threadkeep.integrations.langgraph import ThreadkeepSaver

THREAD = {"configurable": {"thread_id": "t", "user_id": "mina"}}


def test_time_travel_reordering_and_copies_add_no_call(store):
    made = []

    def model(state):
        usage = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
        facts = {"model_name": "m", "finish_reason": "stop", "id": f"call-{len(made)}"}
        made.append(AIMessage(f"Reply {len(made)}", usage_metadata=usage, response_metadata=facts))
        return {"messages": made[-1:]}

    def graph():
        """With a new saver, as after a restart."""
        builder = StateGraph(MessagesState).add_node(model).add_edge(START, "model")
        return builder.compile(checkpointer=ThreadkeepSaver(store))

    def ask(config):
        graph().invoke({"messages": [("user", f"Question {len(made)}")]}, config)
        assert store.usage()[0].calls == len(made)
        return graph().get_state(THREAD).config

    first, _, third = ask(THREAD), ask(THREAD), ask(THREAD)
    ask(first)
    ask(third)
    held = graph().get_state(THREAD).values["messages"]
    again = [RemoveMessage(REMOVE_ALL_MESSAGES), ("user", "A summary."), *held[-3:]]
    graph().update_state(THREAD, {"messages": again})
    ask(THREAD)
    graph().update_state(THREAD, {"messages": [held[-1].model_copy(update={"content": "Edited."})]})
    ask(THREAD)
    ThreadkeepSaver(store).copy_thread("t", "copy")
    ask({"configurable": {"thread_id": "copy"}})
