"""Fills a store with one user's short chats. Run as a script, it measures the last release."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import threadkeep as tk
from harness.timing import median_ms

USER, PAGE, TOKENS_IN_CALL = "mina", 20, 1_200


def fill(url: str, sessions: int) -> None:
    """Each session is a question, and a response that reports its usage."""
    with tk.open(url, durability="process", background=False) as store:
        for number in range(sessions):
            response = {
                "id": f"msg_{number}",
                "type": "message",
                "role": "assistant",
                "model": "claude-sonnet-4-5",
                "content": [{"type": "text", "text": "It leaves at nine, from platform four."}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": TOKENS_IN_CALL, "output_tokens": 12},
            }
            question = {"role": "user", "content": f"When does train {number} leave?"}
            store.session(f"chat-{number}", user=USER).append([question, response])
            if sessions - number <= 2 * PAGE:
                time.sleep(0.05)  # a page also reads the sessions written within a burst of its own


def page_ms(urls: Sequence[str], **whose: Any) -> list[float]:
    with ExitStack() as stack:
        stores = {url: stack.enter_context(tk.open(url, background=False)) for url in urls}
        works = {url: partial(one.sessions, limit=PAGE, **whose) for url, one in stores.items()}
        return list(median_ms(9, works, block=5).values())


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def report_by_opening_each(url: str) -> None:
    with tk.open(url, background=False) as store:
        for info in store.sessions(limit=1_000_000):
            store.session(info.id).usage()


if __name__ == "__main__":
    sizes = json.loads(sys.argv[1])
    for url, sessions in sizes.items():
        fill(url, sessions)
    reports = [seconds(partial(report_by_opening_each, url)) for url in sizes]
    print(json.dumps([page_ms([*sizes], user=USER), page_ms([*sizes]), reports]))
