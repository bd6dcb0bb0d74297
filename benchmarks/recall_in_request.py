"""What `context()` recalls under default settings: the evidence for a question, or else nothing."""

import tomllib
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from harness.data import KLUE, airline_runs
from harness.embedder import EMBEDDED, Embed, add_options, for_store
from harness.locomo import USER, History, histories
from harness.metrics import first_within, quarter, share_found
from harness.results import OURS, Measure
from harness.script import Run, main

import threadkeep as tk

FITTED_ON, END = 3, 4_000
HELD = Measure("Evidence held, %", "higher")
LATER = Measure("In the last two conversations, %", "higher")
TOKENS = Measure("Mean tokens", None)
SILENT = Measure("Got nothing, %", None)
CHATS, UNSEEN = (
    tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))
    for name in ("recall_chats", "recall_chats_unseen")
)


class Recalled(NamedTuple):
    text: str
    tokens: int


def flat(text: str) -> str:
    return " ".join(text.split())


def settings(run: Run) -> Iterator[tuple[str, str | Embed | None, str]]:
    """Without and with the embedder: the row's name, the embedder, and its targets' suffix."""
    yield OURS, None, ""
    if run.options.embedder:
        yield EMBEDDED, for_store(run.options.embedder), "_embedded"


def recalled(store: tk.Store, turn: str) -> Recalled:
    """What a new session's first request holds beside this turn."""
    session = store.session("question", user=USER)
    session.append({"role": "user", "content": turn})
    bare = session.context("anthropic", policy=tk.Policy(recall=0), preview=True)
    context = session.context("anthropic")
    store.delete(session.id)  # or later turns would recall this one
    [message] = context.request["messages"]
    parts = [] if isinstance(message["content"], str) else message["content"][1:]
    text = flat(" ".join(part["text"] for part in parts))
    return Recalled(text, context.tokens - bare.tokens if text else 0)


def shares(history: History, embedder: str | Embed | None) -> Iterator[tuple[float, int, float]]:
    """For each question: its evidence in the request, the tokens, and that in the history's end."""
    texts = {line.place: flat(line.text) for line in history.lines}
    tokens = {place: quarter(text) for place, text in texts.items()}
    latest = set(first_within(list(reversed(texts)), tokens, END))
    with tk.open(":memory:", embedder=embedder, background=False) as store:
        history.append_to(store)
        for question, evidence in history.questions:
            sent = recalled(store, question)
            held = [place for place in evidence if texts[place] in sent.text]
            yield share_found(evidence, held), sent.tokens, share_found(evidence, latest)


def evidence(run: Run) -> None:
    table, end = run.table("A question in a new session"), f"The history's last {END:,} tokens"
    for row, embedder, suffix in settings(run):
        for scale in run.scales[:1] if embedder else run.scales:
            users = [[*shares(one, embedder)] for one in histories(run, scale)]
            found, size = [one for user in users for one in user], f"{scale}×"
            table.put(row, HELD, fmean(one[0] for one in found), size)
            table.put(row, TOKENS, fmean(one[1] for one in found), size)
            table.put(end, HELD, fmean(one[2] for one in found), size)
            if later := [one for user in users[FITTED_ON:] for one in user]:
                table.put(row, LATER, fmean(one[0] for one in later))
        run.figure(f"in_request{suffix}", table.figures(HELD, "1×")[row])
        run.figure(f"in_request_tokens{suffix}", table.figures(TOKENS, "1×")[row])


def unrelated_turns(run: Run) -> dict[str, list[str]]:
    most = run.size(50, quick=4)
    chats = [[m["content"] for m in one if m["role"] == "user"] for one in airline_runs(run.data)]
    later = (turn.replace("###STOP###", "") for chat in chats[1::4] for turn in chat[1:3])
    return {
        "tau-bench's openings": [chat[0] for chat in chats[::2]][:most],
        "tau-bench's later turns": [turn for turn in later if turn.strip()][:most],
        "KLUE's sentences": [pair["sentence1"] for pair in KLUE.read(run.data)[::10]][:most],
        "Sums, code, trivia and small talk": CHATS["unrelated"][:most],
    }


def noise(run: Run) -> None:
    table, turns = run.table("Unrelated turns of a LoCoMo user"), unrelated_turns(run)
    for _, embedder, suffix in settings(run):
        found: dict[str, list[Recalled]] = {kind: [] for kind in turns}
        for history in histories(run, 1):
            with tk.open(":memory:", embedder=embedder, background=False) as store:
                history.append_to(store)
                for kind, some in turns.items():
                    found[kind] += (recalled(store, turn) for turn in some)
        found["All"] = [one for some in found.values() for one in some]
        size = "with the embedder" if embedder else "without"
        for kind, results in found.items():
            table.put(kind, SILENT, 100 * fmean(not one.text for one in results), size)
            table.put(kind, TOKENS, fmean(one.tokens for one in results), size)
        run.figure(f"silent{suffix}", table.figures(SILENT, size)["All"])
        run.figure(f"noise{suffix}", table.figures(TOKENS, size)["All"])


def append_chats(store: tk.Store, sessions: Iterable[list[str]]) -> None:
    for number, said in enumerate(sessions):
        roles = ("user", "assistant")
        messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(said)]
        store.session(str(number), user=USER).append(messages)
    store.drain()


def chats(run: Run) -> None:
    table = run.table("Chats with an assistant")
    for (_, embedder, _), written in product(settings(run), (CHATS, UNSEEN)):
        size = "with the embedder" if embedder else "without"
        for language, user in zip(("English", "Korean"), written["users"], strict=True):
            with tk.open(":memory:", embedder=embedder, background=False) as store:
                append_chats(store, user["sessions"])
                related = [(recalled(store, turn), answer) for turn, answer in user["related"]]
                others = [recalled(store, turn) for turn in written["unrelated"]]
            row = f"{language}, {'fitted on' if written is CHATS else 'held out'}"
            for name, figure in {
                "Related turns with their answer, %": 100 * fmean(a in r.text for r, a in related),
                "Their mean tokens": fmean(one.tokens for one, _ in related),
                "Unrelated turns with nothing, %": 100 * fmean(not one.text for one in others),
            }.items():
                table.put(row, Measure(name, None), figure, size)


if __name__ == "__main__":
    main(__doc__, [evidence, noise, chats], add_options)
