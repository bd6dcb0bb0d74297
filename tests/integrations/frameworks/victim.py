"""Chats from turn START on, and prints each turn that it finished. A tool kills it at turn 50."""

import asyncio
import os
import signal
import sys

import threadkeep as tk
from tests.integrations.frameworks.drivers import Chat

TURNS, FATAL, BUDGET = 100, 50, 8_000


def question(turn):
    if turn == TURNS - 1:
        return f"Turn {turn}. Which allergy should the meal avoid?"
    return f"Turn {turn}. " + f"Please tell me more about leg {turn} of the journey. " * 9


def book(turn: int) -> str:
    """Book a seat."""
    if turn == FATAL:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"Seat {turn} is booked."


async def chat(url, framework, format, start, finished):
    with tk.open(url) as store:
        session = store.session("long", user="mina")
        talk = Chat(framework, format, session, [book], policy=tk.Policy(budget=BUDGET))
        for turn in range(start, TURNS):
            await talk.say(question(turn))
            finished(turn)


if __name__ == "__main__":
    asyncio.run(chat(*sys.argv[1:], 0, lambda turn: print(turn, flush=True)))
