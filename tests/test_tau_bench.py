"""Validity, fit and cost on the bundled sample, and on tau-bench's 100 airline runs.

For the runs, set THREADKEEP_DATA to a folder that holds tau-bench/airline.jsonl. Sizes and costs
are measured here from the requests' JSON, with none of the builder's or the replay command's code.
"""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest

import threadkeep as tk
from threadkeep._rules import violations

DATA = os.environ.get("THREADKEEP_DATA")
AIRLINE = Path(DATA or "") / "tau-bench" / "airline.jsonl"
SAMPLE = Path(tk.__file__).parent / "_cli" / "tour" / "sample.jsonl"
needs_data = pytest.mark.skipif(
    not (DATA and AIRLINE.exists()), reason="THREADKEEP_DATA holds no tau-bench/airline.jsonl"
)

FORMATS = ["anthropic", "converse", "gemini", "openai-chat", "openai-responses"]
REQUESTS = {SAMPLE: 83, AIRLINE: 1381}
FILES = [pytest.param(SAMPLE, id="sample"), pytest.param(AIRLINE, id="airline", marks=needs_data)]
# By budget: the most cost, the least share of values, and the cost of trimming each turn.
TARGETS = {4_000: (650, 0.99, 1420), 16_000: (1500, 1.0, 7191)}


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings(member)


def text_of(value):
    """The text, and each call's name and arguments, of a message in any format."""
    if isinstance(value, list):
        return "".join(map(text_of, value))
    if not isinstance(value, dict):
        return value or ""
    if "arguments" in value:
        return value["name"] + value["arguments"]
    if "input" in value:
        return value["name"] + json.dumps(value["input"], ensure_ascii=False)
    if "args" in value:
        return value["name"] + json.dumps(value["args"], ensure_ascii=False)
    keys = ("parts", "functionCall", "functionResponse", "response")
    keys += ("text", "content", "output", "tool_calls", "function", "toolUse", "toolResult")
    return "".join(text_of(value[key]) for key in keys if key in value)


def size_of(message):
    return 4 + len(text_of(message)) // 4


def messages_of(request):
    system = request.get("system") or request.get("instructions")
    system = system or request.get("config", {}).get("system_instruction")
    leading = [{"role": "system", "content": system}] if system else []
    return leading + (request.get("messages") or request.get("contents") or request["input"])


def values_of(reply, earlier):
    calls = reply.get("tool_calls") or []
    used = strings([json.loads(call["function"]["arguments"]) for call in calls])
    shaped = [v for v in used if len(v) >= 5 and " " not in v and any(map(str.isdigit, v))]
    return [value for value in shaped if any(value in text_of(message) for message in earlier)]


def rebuild(file, format, policy, joined):
    """Yields the context before each reply, and the values that the reply used."""
    runs = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    with tk.open(":memory:") as store:
        for run in runs:
            system, *history = run["messages"]
            session = store.session("joined" if joined else run["id"])
            if not session.head:
                session.append(system)
            for index, message in enumerate(history):
                if message["role"] == "assistant":
                    yield (
                        session.context(format, policy=policy),
                        values_of(message, history[:index]),
                    )
                session.append(message)


def quartered(budget):
    return tk.Policy(budget=budget, count_tokens=lambda text: len(text) // 4, recall=0)


@cache
def measure(file, budget):
    """The joined session's cost, share of values and mean size."""
    costs, sizes, kept, last = [], [], [], []
    for context, values in rebuild(file, "openai-chat", quartered(budget), joined=True):
        messages = context.request["messages"]
        shared = 0
        while shared < min(len(last), len(messages)) and last[shared] == messages[shared]:
            shared += 1
        each = [size_of(message) for message in messages]
        costs.append(0.1 * sum(each[:shared]) + 1.25 * sum(each[shared:]))
        sizes.append(sum(each))
        kept += [any(value in text_of(message) for message in messages) for value in values]
        last = messages
    return fmean(costs), fmean(kept), fmean(sizes)


def replay(file, budget, *options):
    options = [str(file), "--budget", str(budget), "--json", *options]
    command = [sys.executable, "-m", "threadkeep", "replay", *options]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("counter", ["estimate", "chars"])
@pytest.mark.parametrize("budget", TARGETS)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("file", "joined"),
    [
        pytest.param(SAMPLE, True, id="sample"),
        pytest.param(AIRLINE, False, id="airline-run-by-run", marks=needs_data),
        pytest.param(AIRLINE, True, id="airline-joined", marks=needs_data),
    ],
)
def test_every_request_is_valid_and_fits(file, joined, format, budget, counter):
    policy = quartered(budget) if counter == "chars" else tk.Policy(budget=budget)
    system = json.loads(file.read_text(encoding="utf-8").splitlines()[0])["messages"][0]
    sizes = []
    for context, _ in rebuild(file, format, policy, joined):
        assert violations(format, context.request) == []
        assert context.tokens <= budget
        sizes.append(sum(map(size_of, messages_of(context.request))))
    assert len(sizes) == REQUESTS[file]
    assert min(sizes) > size_of(system)
    assert max(sizes) <= budget


@needs_data
@pytest.mark.parametrize("budget", TARGETS)
def test_the_joined_airline_runs_are_cheap_and_keep_their_values(budget):
    most_cost, least_values, _ = TARGETS[budget]
    cost, values, mean = measure(AIRLINE, budget)
    assert cost <= most_cost
    assert values >= least_values
    assert mean >= budget / 2


def test_the_sample_is_cheaper_than_the_alternatives_and_keeps_its_values():
    cost, values, mean = measure(SAMPLE, 4_000)
    report = replay(SAMPLE, 4_000, "--counter", "chars")
    assert cost < report["trim_each_turn"]["cost"] / 2
    assert cost < report["everything_cached"]["cost"]
    assert values >= report["trim_each_turn"]["values_kept"]
    assert mean >= 2_000


@pytest.mark.parametrize("budget", TARGETS)
@pytest.mark.parametrize("file", FILES)
def test_replay_reports_the_same_figures(file, budget):
    report = replay(file, budget, "--join", "--counter", "chars")
    (ours,) = report["formats"]
    assert ours["valid"] == ours["fit"] == report["requests"] == REQUESTS[file]
    figures = [ours["figures"][name] for name in ("cost", "values_kept", "mean_tokens")]
    assert figures == pytest.approx(list(measure(file, budget)))
    if file == AIRLINE:
        assert round(report["trim_each_turn"]["cost"]) == TARGETS[budget][2]
        assert round(report["everything_cached"]["cost"]) == 11_176
        assert round(report["everything_uncached"]["cost"]) == 109_972
