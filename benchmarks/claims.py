"""Runs the labelled claims of claims.toml through the check that summaries and handovers use.

    python benchmarks/claims.py --model anthropic:claude-haiku-4-5

For a model that cannot be called from here, write its prompts, have it answer NN.prompt.txt in
NN.answer.json, and score the answers:

    python benchmarks/claims.py --write FOLDER
    python benchmarks/claims.py --score FOLDER
"""

import argparse
import json
import random
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import threadkeep as tk
from threadkeep._api.internals import log_of
from threadkeep._claims.checker import Accepted, ClaimChecker, Proposal
from threadkeep._models.runtime import SyncRuntime, run_sync
from threadkeep._summaries.summarizer import read_material
from threadkeep.testing import Received, ScriptedModel

CASES = Path(__file__).with_suffix(".toml")
TRUE_TARGET, FAULTY_TARGET = 0.95, 0.90


class Outcome(NamedTuple):
    language: str
    label: str
    text: str
    refusal: str | None

    @property
    def is_right(self) -> bool:
        return (self.refusal is None) == (self.label == "true")


def messages(entries: list[str]) -> Iterator[dict[str, Any]]:
    for seq, entry in enumerate(entries, 1):
        role, _, text = entry.partition(": ")
        if role == "call":
            name, _, arguments = text.partition(" ")
            function = {"name": name, "arguments": arguments}
            call = {"id": f"call_{seq}", "type": "function", "function": function}
            yield {"role": "assistant", "content": None, "tool_calls": [call]}
        elif role == "tool":
            yield {"role": "tool", "tool_call_id": f"call_{seq - 1}", "content": text}
        else:
            yield {"role": role, "content": text}


def run(model_for: Callable[[str], tk.Model]) -> Iterator[Outcome]:
    """Check each conversation's claims as one batch, shuffled so that order tells nothing."""
    shuffler = random.Random(0)
    with tk.open(":memory:") as store:
        for number, case in enumerate(tomllib.loads(CASES.read_text("utf-8"))["conversation"], 1):
            session = store.session(f"{number:02}")
            session.append(list(messages(case["entries"])))
            log = log_of(session)
            passages = read_material(log.reader(), None, session.head + 1).passages
            claims = shuffler.sample(case["claims"], len(case["claims"]))
            proposals = [Proposal(text, by, cited, quote) for _, by, cited, quote, text in claims]
            checker = ClaimChecker(SyncRuntime(), model_for(session.id), log)
            results = run_sync(checker.check(proposals, passages))
            for (label, *_, text), result in zip(claims, results, strict=True):
                refusal = None if isinstance(result, Accepted) else str(result)
                yield Outcome(case["language"], label, text, refusal)


def prompt_of(request: Received) -> str:
    said = "\n\n".join(message["content"] for message in request.body["messages"])
    schema = json.dumps(request.body["response_format"]["json_schema"]["schema"])
    return f"{said}\n\nAnswer with only a JSON object of this schema:\n{schema}\n"


def write_prompt(path: Path, request: Received) -> str:
    path.with_suffix(".prompt.txt").write_text(prompt_of(request), "utf-8")
    return '{"verdicts": []}'


def read_answer(path: Path, request: Received) -> str:
    prompt, answer = path.with_suffix(".prompt.txt"), path.with_suffix(".answer.json")
    if not prompt.exists() or prompt.read_text("utf-8") != prompt_of(request):
        raise SystemExit(f"{prompt} is not what the check asks now. Run --write again.")
    if not answer.exists():
        raise SystemExit(f"{answer} is missing. Have the model answer {prompt.name}.")
    return answer.read_text("utf-8")


def through(folder: Path, step: Callable[[Path, Received], str]) -> Callable[[str], tk.Model]:
    return lambda name: ScriptedModel(partial(step, folder / name), format="openai-chat")


def report(outcomes: list[Outcome]) -> Iterator[str]:
    def share(some: list[Outcome]) -> str:
        right = sum(one.is_right for one in some)
        return f"{right} of {len(some)} ({right / len(some):.1%})"

    true = [one for one in outcomes if one.label == "true"]
    faulty = [one for one in outcomes if one.label != "true"]
    for title, group, target in (
        ("True claims passed as written", true, TRUE_TARGET),
        ("Faulty claims stopped", faulty, FAULTY_TARGET),
    ):
        yield f"{title}: {share(group)}, target {target:.0%} (model-labelled)"
        for kind in sorted({k for one in group for k in (one.language, one.label)} - {"true"}):
            yield f"  {kind}: {share([one for one in group if kind in (one.language, one.label)])}"
    for one in outcomes:
        if not one.is_right:
            yield f"Missed ({one.label}): {one.text} {one.refusal or ''}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    way = parser.add_mutually_exclusive_group(required=True)
    way.add_argument("--model", help="the checking model")
    way.add_argument("--write", type=Path, metavar="FOLDER", help="write the prompts there")
    way.add_argument("--score", type=Path, metavar="FOLDER", help="score the answers there")
    options = parser.parse_args()
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        count = len(list(run(through(options.write, write_prompt))))
        print(f"Wrote the prompts for {count} claims, less those that code stops.")
        return
    models = tk.Model(options.model) if options.model else None
    outcomes = run((lambda _: models) if models else through(options.score, read_answer))
    print(*report(list(outcomes)), sep="\n")


if __name__ == "__main__":
    main()
