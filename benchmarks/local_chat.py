"""A long chat against a real llama.cpp server with a small window, without and with summaries.

Start the server with one slot and a window of 2,048 tokens (`-np 1 -c 2048`). Every other turn is
in Korean, and each third of the chat runs in a new process. Token figures are the server's own.
"""

import argparse
import json
import multiprocessing
import os
import random
import unicodedata
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from harness.places import scratch
from harness.results import Measure, Table
from harness.script import Run, main

import threadkeep as tk

OVERFLOWS = Measure("Overflows and other retries", None)
SYSTEM = "You are a travel assistant. Answer briefly."
ENGLISH = (
    "My booking is TK-{n}. I fly to Jeju in spring with my mother, who cannot walk far. "
    "We would like a quiet hotel near the sea, for under {n} dollars in all. "
    "Please keep one afternoon free, and tell me which buses take a wheelchair. "
    "I do not eat pork, and she likes fish markets. Last year we missed the ferry, "
    "so leave plenty of time for each change. What should we pack, and what should we book first?"
)
KOREAN = (
    "예약 번호는 TK-{n}입니다. 봄에 어머니와 제주에 갑니다. 바다 근처의 조용한 숙소를 원해요. "
    "예산은 {n}달러이고 저는 돼지고기를 못 먹어요. 무엇을 먼저 예약하면 좋을까요?"
)


def ask_server(url: str, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url + path, data, {"Content-Type": "application/json"})) as response:
        return json.load(response)


def write_messages(url: str, turns: int, tokens: int) -> list[str]:
    """Each is cut to about `tokens` by the server's tokenizer."""
    numbers, messages = random.Random(0), []
    for turn in range(turns):
        words = (KOREAN if turn % 2 else ENGLISH).format(n=numbers.randrange(1000, 9999)).split()
        while len(ask_server(url, "/tokenize", {"content": " ".join(words)})["tokens"]) > tokens:
            words.pop()
        messages.append(" ".join(words))
    return messages


def chat(
    options: argparse.Namespace, file: Path, summaries: bool, messages: list[str]
) -> tuple[int, set[str]]:
    """One process's share. Gives the number of retries, and the causes of failed summaries."""
    name, window = f"{options.prefix}:local", options.window
    model = tk.Model(name, window=window, max_output=options.reply_tokens)
    policy = tk.Policy(budget=options.budget or window - options.reply_tokens)
    agent = tk.Agent(model, system=SYSTEM, policy=policy)
    summarizer = tk.Model(name, window=window, max_output=300) if summaries else None
    retries, causes = 0, set()
    with tk.open(file, model=summarizer, background=False) as store:
        session = store.session("chat")
        for message in messages:
            retries += sum(event.kind == "retry" for event in agent.stream(session, message))
            store.drain()  # as a worker would, while the user reads the reply
            warnings = session.context(preview=True).explain().warnings
            causes.update(warning for warning in warnings if "summary" in warning)
    return retries, causes


def unfounded(session: tk.Session) -> int:
    """Kept claims whose quote is not in an entry that they cite, by the speaker that they name."""

    def plain(text: str) -> str:
        return "".join(unicodedata.normalize("NFKC", text).casefold().split())

    entries = {entry.seq: entry for entry in session.entries()}
    return sum(
        not any(
            entries[seq].role == claim.by and plain(claim.quote) in plain(entries[seq].text)
            for seq in claim.entries
        )
        for fold in session.folds()
        for claim in fold.claims
    )


def measure(run: Run, table: Table, messages: list[str], summaries: bool) -> None:
    retries, causes, third = 0, set(), -(-len(messages) // 3)
    with scratch() as folder:
        file = folder / "chat.db"
        for start in range(0, len(messages), third):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                share = messages[start : start + third]
                retried, failed = process.submit(chat, run.options, file, summaries, share).result()
            retries, causes = retries + retried, causes | failed
        with tk.open(file) as store:
            session = store.session("chat")
            calls, folds, bad = session.usage().calls, session.folds(), unfounded(session)
    replies = [call.usage for call in calls if call.purpose == "reply"]
    cached = 100 * sum(one.cache_read for one in replies) / sum(one.input for one in replies)
    row = "With summaries" if summaries else "Without summaries"
    table.put(row, OVERFLOWS, retries)
    table.put(row, Measure("Largest prompt", None), max(usage.input for usage in replies))
    table.put(row, Measure("Prompt tokens cached, %", None), cached)
    if not summaries:
        run.figure("cached", cached)
        return
    asked = sum(call.purpose == "summary" for call in calls)
    run.note(f"Of {asked} summaries, {len(folds)} were kept.")
    for cause in sorted(causes):
        run.note(f"Caught: {cause:.200}")
    if bad:
        raise RuntimeError(f"{bad} kept claims have a quote that is not in the log.")


def real_model(run: Run) -> None:
    options, table = run.options, run.table("A chat with a tiny model")
    url = options.url.rstrip("/")
    os.environ.update(ANTHROPIC_BASE_URL=url, OPENAI_BASE_URL=f"{url}/v1")
    os.environ.update(ANTHROPIC_API_KEY="unused", OPENAI_API_KEY="unused")
    options.window = ask_server(url, "/props")["default_generation_settings"]["n_ctx"]
    messages = write_messages(url, run.size(60, quick=3), options.message_tokens)
    for summaries in {"off": [False], "on": [True], "both": [False, True]}[options.summaries]:
        measure(run, table, messages, summaries)
    run.figure("overflows", sum(table.figures(OVERFLOWS).values()))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", required=True, help="the server's base URL, without /v1")
    parser.add_argument("--prefix", choices=["openai-chat", "anthropic"], default="openai-chat")
    parser.add_argument("--summaries", choices=["off", "on", "both"], default="both")
    parser.add_argument("--message-tokens", type=int, default=56)
    parser.add_argument("--reply-tokens", type=int, default=24)
    parser.add_argument("--budget", type=int, help="by default, all that the reply leaves")


if __name__ == "__main__":
    main(__doc__, [real_model], add_options)
