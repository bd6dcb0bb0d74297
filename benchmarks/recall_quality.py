"""How much of the evidence recall finds, through the public API, as a Markdown table.

    python benchmarks/recall_quality.py [FOLDER] [--embedder NAME | --no-embedder]

The folder holds locomo/locomo5.json and klue-sts/klue-sts-v1.1_dev.json; the default is
$THREADKEEP_DATA. This is turn-level retrieval, with no language model: do not compare it with
answer accuracy. The ranking's weights were fitted on the first three conversations, so the other
two are shown apart. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import Any

import threadkeep as tk

EMBEDDER = "onnx:Xenova/all-MiniLM-L6-v2"
TARGETS = {None: (77, 88), EMBEDDER: (80, 91)}
KOREAN_TARGET = 75
FITTED_ON = 3

Place = tuple[str, int]
Question = tuple[str, set[Place]]


def load(store: tk.Store, sample: dict[str, Any]) -> tuple[list[Question], dict[Place, int]]:
    """Append a conversation. Returns its questions with their evidence, and each turn's tokens."""
    user, talk = sample["sample_id"], sample["conversation"]
    places, tokens = {}, {}
    for name in filter(re.compile(r"session_\d+").fullmatch, talk):
        when = talk[f"{name}_date_time"]
        session, messages = store.session(f"{user}/{name}", user=user), []
        for seq, turn in enumerate(talk[name], 1):
            caption = f" [image: {turn['blip_caption']}]" if "blip_caption" in turn else ""
            role = "user" if turn["speaker"] == talk["speaker_a"] else "assistant"
            text = turn["text"] + caption
            messages.append({"role": role, "name": turn["speaker"], "content": text})
            places[turn["dia_id"]] = session.id, seq
            tokens[session.id, seq] = len(f"[{when}] {turn['speaker']}: {text}") // 4
        session.append(messages, at=datetime.strptime(when, "%I:%M %p on %d %B, %Y"))
    questions = []
    for asked in sample["qa"]:
        named = re.findall(r"D\d+:\d+", " ".join(asked["evidence"]))
        if asked["category"] <= 4 and (evidence := {places[n] for n in named if n in places}):
            questions.append((asked["question"], evidence))
    return questions, tokens


def shares(store: tk.Store, sample: dict[str, Any]) -> Iterator[tuple[float, float]]:
    """For each question, the share of its evidence in the top 10 and in 2,000 tokens."""
    questions, tokens = load(store, sample)
    store.drain()
    memory = store.memory(sample["sample_id"])
    for question, evidence in questions:
        found = [(hit.session, hit.seq) for hit in memory.recall(question, limit=100)]
        spent, within = 0, set()
        for place in found:
            if (spent := spent + tokens[place]) <= 2_000:
                within.add(place)
        yield (
            len(evidence & set(found[:10])) / len(evidence),
            len(evidence & within) / len(evidence),
        )


def locomo(samples: list[Any], embedder: str | None) -> bool:
    with tk.open(":memory:", embedder=embedder, background=False) as store:
        results = [list(shares(store, sample)) for sample in samples]
    targets, met = TARGETS.get(embedder), True
    for label, some in (("all", results), ("held out", results[FITTED_ON:])):
        rows = [row for result in some for row in result]
        top, budget = (100 * mean(column) for column in zip(*rows, strict=True))
        goal = "≥ {} / {}".format(*targets) if targets and label == "all" else ""
        met = met and not (goal and (top < targets[0] or budget < targets[1]))
        name = f"LoCoMo, {label} ({len(rows)}), top 10 / 2,000 tokens"
        print(f"| {name} | {embedder or 'none'} | {top:.1f} / {budget:.1f} | {goal} |", flush=True)
    return met


def klue(pairs: list[Any], together: bool) -> bool:
    """Each positive pair's first sentence has to find its second, among all the second ones."""
    with tk.open(":memory:") as store:
        for number, pair in enumerate(pairs):
            session = store.session("all" if together else str(number), user="klue")
            session.append({"role": "user", "content": pair["sentence2"]})
        memory = store.memory("klue")
        top = 100 * mean(
            [hit.text for hit in memory.recall(pair["sentence1"], limit=1)] == [pair["sentence2"]]
            for pair in pairs
            if pair["labels"]["binary-label"]
        )
    name = f"KLUE, {'in one session' if together else 'a session each'}, top 1"
    print(f"| {name} | none | {top:.1f} | ≥ {KOREAN_TARGET} |", flush=True)
    return top >= KOREAN_TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("THREADKEEP_DATA"))
    parser.add_argument("--embedder", default=EMBEDDER)
    parser.add_argument("--no-embedder", action="store_true")
    options = parser.parse_args()
    if options.folder is None:
        parser.error("Name the folder of data, or set THREADKEEP_DATA.")
    samples = json.loads((options.folder / "locomo/locomo5.json").read_bytes())
    pairs = json.loads((options.folder / "klue-sts/klue-sts-v1.1_dev.json").read_bytes())
    print("| Set | Embedder | Found (%) | Target |\n|---|---|---|---|")
    met = [locomo(samples, None), klue(pairs, True), klue(pairs, False)]
    if not options.no_embedder:
        met.append(locomo(samples, options.embedder))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
