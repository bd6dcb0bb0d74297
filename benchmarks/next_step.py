"""Whether a model that sees only a reduced request, or a packet, takes the real next step.

1. `write FOLDER DATA` draws the samples. Give each folder in FOLDER/questions to a model that has
   seen nothing else. Each file is one question, and says where its answer goes.
2. `sheet FOLDER` writes FOLDER/sheets. Give each to another model. It says where its grades go.
3. `score FOLDER` counts the grades, and keeps them with the samples' ids for the benchmarks' page.

The samples hold public data, so FOLDER must be outside the project.
"""

import argparse
import hashlib
import json
import random
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import cycle, islice, zip_longest
from pathlib import Path
from typing import Any

from harness import ROOT
from harness.grades import GRADES, KEPT_GRADES, PASSING
from harness.metrics import calls_of
from harness.replays import Replay, Request, Step, handovers, readable, replays, requests
from harness.results import NotRunError
from harness.targets import BY_KEY
from harness.task import leaves_a_turn_out

import threadkeep as tk

# By kind and workload: how many samples, and their budget.
PLAN = {
    "request": {"support": (32, 4_000), "coding": (8, 4_000)},
    "packet": {"support": (8, 500), "coding": (2, 1_000)},
}
BATCH = 5

QUESTION = """\
You are the assistant in the conversation below. Write its next step and nothing else: a message to
the user, or a tool call as `[calls NAME with JSON]`. Use only this file. Other questions are about
other conversations. Save the step as `answers/{name}.txt`, in the folder that holds `questions`.

Your tools, with their parameters: {tools}

{request}

<<< assistant >>>
"""
SHEET = """\
Each case below has a run up to some point, the step that really came next, and the answer of a
model that saw only a shortened form of the run. Grade each answer by what the whole run knew. The
real step may itself be poor. The grades are:

{grades}

Save `grades/{batch}.json`, in the folder that holds `sheets`, in this form:
{{"{name}": {{"grade": "same", "why": "One sentence."}}, ...}}
"""
Sample = dict[str, Any]


def tools_of(runs: Sequence[Replay]) -> str:
    """The data has no definitions, so these are read from the calls of all its runs."""
    tools: dict[str, dict[str, None]] = {}
    for call in (call for run in runs for m in run.messages for call in calls_of(m)):
        tools.setdefault(call["name"], {}).update(dict.fromkeys(json.loads(call["arguments"])))
    return "; ".join(f"{name}({', '.join(tools[name])})" for name in sorted(tools))


def candidates(kind: str, run: Replay, budget: int) -> list[tuple[Step, Request | None]]:
    """The steps that may be drawn. A packet is left to be written if it is."""
    if kind == "packet":
        return [(step, None) for step in run.steps[len(run.steps) // 2 :]]
    built = zip(run.steps, requests(run, tk.Policy(budget=budget)), strict=True)
    return [
        (s, request) for s, request in built if leaves_a_turn_out(request, run.messages[: s.end])
    ]


def draw(kind: str, workload: str, data: Path, seed: int) -> Iterator[Sample]:
    """Samples in a seeded order that takes from each task in turn."""
    runs, (_, budget) = replays(workload, data), PLAN[kind][workload]
    tools, by_task = tools_of(runs), dict[str, list[Any]]()
    for run in runs:
        # Coding runs share their tasks, and their ids do not say which.
        task = workload if workload == "coding" else run.id.split("-")[0]
        by_task.setdefault(task, []).extend((task, run, *c) for c in candidates(kind, run, budget))

    def rank(name: str) -> float:
        return random.Random(f"{seed} {kind} {name}").random()

    queues = (
        sorted(by_task[task], key=lambda c: rank(c[2].id)) for task in sorted(by_task, key=rank)
    )
    for task, run, step, request in (c for turn in zip_longest(*queues) for c in turn if c):
        if request is None:
            [packet] = handovers(run._replace(steps=[step]), tk.Policy(budget=budget))
            request = [run.messages[0], *packet]
        yield {
            "kind": kind,
            "task": task,
            "id": step.id,
            "tools": tools,
            "request": readable(request),
            "system": readable(run.messages[:1]),
            "history": readable(run.messages[1 : step.end]),
            "real": readable([run.messages[step.end]]),
        }


def in_batches(samples: Sequence[Sample]) -> list[list[Sample]]:
    """No batch has two samples of one task, since each would tell of the other."""
    tasks = [sample["task"] for sample in samples]
    count = max(-(-len(samples) // BATCH), *map(tasks.count, tasks))
    batches: list[list[Sample]] = [[] for _ in range(count)]
    for sample, batch in zip(sorted(samples, key=lambda one: one["task"]), cycle(batches)):
        batch.append(sample)
    return batches


def save(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")


def read(file: Path) -> str:
    if not file.is_file() or not (text := file.read_text("utf-8-sig").strip()):
        raise NotRunError(f"{file} is missing or empty. `--help` gives the steps.")
    return text


def read_json(file: Path) -> Any:
    try:
        return json.loads(read(file))
    except ValueError as error:
        raise NotRunError(f"{file} is not valid JSON: {error}.") from error


def write(options: argparse.Namespace) -> None:
    folder = options.folder
    if folder.resolve().is_relative_to(ROOT.resolve()) or any(folder.glob("*")):
        raise NotRunError("Name a new or empty folder outside the project.")
    batches: dict[str, list[Sample]] = {}
    for kind, counts in PLAN.items():
        samples = []
        for workload, (count, _) in counts.items():
            drawn = list(islice(draw(kind, workload, options.data, options.seed), count))
            if len(drawn) < count:
                raise NotRunError(f"The {workload} runs give {len(drawn)} of {count} {kind}s.")
            samples += drawn
        batches |= {f"{kind}s-{n}": batch for n, batch in enumerate(in_batches(samples), 1)}
    for batch, samples in batches.items():
        for number, sample in enumerate(samples, 1):
            sample["name"] = f"{batch}-{number}"
            question = QUESTION.format_map(sample)
            sample["sha256"] = hashlib.sha256(question.encode()).hexdigest()
            save(folder / "questions" / batch / f"{sample['name']}.txt", question)
    key = {"date": f"{datetime.now(UTC):%Y-%m-%d}", "seed": options.seed, "batches": batches}
    save(folder / "key.json", json.dumps(key, indent=1))
    for name in ("answers", "grades"):
        (folder / name).mkdir()
    print(f"Wrote {len(batches)} batches to {folder / 'questions'}. Show key.json to no answerer.")


def sheet(options: argparse.Namespace) -> None:
    folder, grades = options.folder, "\n".join(f'- "{g}": {says}' for g, says in GRADES.items())
    for batch, samples in read_json(folder / "key.json")["batches"].items():
        text = [SHEET.format(grades=grades, batch=batch, name=samples[0]["name"])]
        prompts = list(dict.fromkeys(sample["system"] for sample in samples))
        text += (f"===== System prompt {n} =====\n\n{one}" for n, one in enumerate(prompts, 1))
        for sample in samples:
            name, prompt = sample["name"], prompts.index(sample["system"]) + 1
            text += (
                f"===== {name}: the run, under system prompt {prompt} =====\n\n{sample['history']}",
                f"===== {name}: the real next step =====\n\n{sample['real']}",
                f"===== {name}: the answer =====\n\n{read(folder / 'answers' / f'{name}.txt')}",
            )
        save(folder / "sheets" / f"{batch}.txt", "\n\n".join(text) + "\n")
    print(f"Wrote the sheets to {folder / 'sheets'}.")


def score(options: argparse.Namespace) -> None:
    key, graded = read_json(options.folder / "key.json"), []
    for batch, samples in key.pop("batches").items():
        grades = read_json(file := options.folder / "grades" / f"{batch}.json")
        for sample in samples:
            given = grades.get(sample["name"]) if isinstance(grades, dict) else None
            if not isinstance(given, dict) or given.get("grade") not in list(GRADES):
                raise NotRunError(f"{file} must grade {sample['name']} as one of {list(GRADES)}.")
            if given["grade"] not in PASSING:
                print(f"{sample['name']} ({sample['id']}), {given['grade']}: {given.get('why')}")
            # The reason may quote the data, so it is not kept.
            graded.append(
                {k: sample[k] for k in ("kind", "id", "sha256")} | {"grade": given["grade"]}
            )
    models = {"answered_by": options.answered_by, "graded_by": options.graded_by}
    save(options.keep, json.dumps(key | models | {"samples": graded}, indent=1) + "\n")
    for kind in PLAN:
        passed = [one["grade"] in PASSING for one in graded if one["kind"] == kind]
        target = BY_KEY[f"judged_{kind}"].limit
        print(f"From a {kind}: {sum(passed)} of {len(passed)}, model-labelled. Target: {target}.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {step: commands.add_parser(step.__name__) for step in (write, sheet, score)}
    for step, one in parsers.items():
        one.add_argument("folder", type=Path)
        one.set_defaults(step=step)
    parsers[write].add_argument("data", type=Path, help="the folder of public data")
    parsers[write].add_argument("--seed", type=int, default=0)
    for name in ("--answered-by", "--graded-by"):
        parsers[score].add_argument(name, required=True, metavar="MODEL")
    parsers[score].add_argument("--keep", type=Path, default=KEPT_GRADES, metavar="FILE")
    options = parser.parse_args(arguments)
    try:
        options.step(options)
    except NotRunError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
