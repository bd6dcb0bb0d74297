"""Agents with the middleware and real chat models. As a script, one that can be killed."""

import json
import os
import signal
import sys
from pathlib import Path

from langchain.agents import create_agent

import threadkeep as tk
from tests.integrations.langgraph.graphs import config, say
from threadkeep.integrations.langgraph import ThreadkeepMiddleware, ThreadkeepSaver

FORMATS = ["anthropic", "openai-responses", "openai-chat", "converse"]
MINA = config(user_id="mina")
BUDGET = 8_000


def bedrock_model(name="us.anthropic.claude-opus-5", *, streaming=False, **options):
    from langchain_aws import ChatBedrockConverse

    options.pop("stream_usage", None)

    class Streaming(ChatBedrockConverse):
        def _should_stream(self, **_):
            return True

    kind = Streaming if streaming else ChatBedrockConverse
    endpoint = os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"]
    return kind(model=name, max_tokens=1_000, endpoint_url=endpoint, **options)


def chat_model(format, **options):
    if format == "converse":
        return bedrock_model(**options)
    if format == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="claude-opus-5-5", max_tokens=1_000, **options)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="gpt-5.6", use_responses_api=format == "openai-responses", **options)


def agent(store, tools=(), format="openai-chat", saver="ours", before=(), **options):
    return create_agent(
        chat_model(format),
        list(tools),
        system_prompt="Be brief.",
        middleware=[*before, ThreadkeepMiddleware(store, **options)],
        checkpointer=ThreadkeepSaver(store) if saver == "ours" else saver,
    )


def sent(server, index=-1):
    return json.dumps(server.requests[index].body, ensure_ascii=False)


def question(turn):
    asked = "Which nuts am I allergic to? " if turn == 91 else ""
    return f"Turn {turn}. {asked}" + f"The shipment {turn} holds crates of tea and rice. " * 8


def converse(folder, format, first):
    """Turns up to 100. The process dies inside the tool of turn 50."""

    def book(turn: int) -> str:
        """Book a delivery."""
        with (folder / "booked").open("a") as booked:
            booked.write(f"{turn}\n")
        if turn == 50:
            os.kill(os.getpid(), signal.SIGKILL)
        return f"Booked {turn}."

    with tk.open(folder / "agent.db") as store:
        graph = agent(store, [book], format, policy=tk.Policy(budget=BUDGET))
        if first:
            graph.invoke(None, MINA)
        for turn in range(first, 100):
            graph.invoke(say(question(turn)), MINA)


if __name__ == "__main__":
    converse(Path(sys.argv[1]), sys.argv[2], 0)
