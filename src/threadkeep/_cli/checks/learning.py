"""Scores learning with a model, on conversations whose expected memories are model-labelled.

A case's `keep` patterns must each match a current, trusted memory. Its `never` patterns must match
none, and its `retired` patterns must match a memory that was replaced.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from threadkeep import Learning, MemoryItem, Model, open
from threadkeep._cli.output import progress
from threadkeep._models.completion import BadOutputError
from threadkeep._models.model import to_model

_CHECKS = {"keep": "Kept", "retired": "Replaced", "never": "Kept out"}


@dataclass
class LearningScore:
    model: str
    passed: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By language and check: how many passed, and of how many."""
    misses: list[str] = field(default_factory=list)
    refused: int = 0
    unusable_answers: int = 0
    calls: int = 0


def score(name: str | Model) -> LearningScore:
    model = to_model(name)
    cases = json.loads((resources.files(__package__) / "memory_cases.json").read_bytes())
    report = LearningScore(model.name)
    with progress("Learning", len(cases)) as step:
        for case in cases:
            _mark(report, case, _learn(report, case, model))
            step()
    return report


def _learn(report: LearningScore, case: dict[str, Any], model: Model) -> list[MemoryItem]:
    with open(":memory:", background=False) as store:
        memory = store.memory("user")
        for month, messages in enumerate(case["sessions"], 1):
            session = store.session(str(month), user="user")
            session.append(_messages(messages), at=f"2025-{month:02}-10T12:00+09:00")
            try:
                kinds = Learning(kinds=["profile", "fact"])
                learned = memory.learn(session=session.id, learning=kinds, model=model)
                report.refused += len(learned.refused)
            except BadOutputError:
                report.unusable_answers += 1
            report.calls += len(session.usage().calls)
        return [item for item in memory.list(all=True) if item.trust == "user"]


def _messages(said: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for role, text in said:
        if role == "tool":
            call = {"id": "c", "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append(
            {"role": role, "content": text} | ({"tool_call_id": "c"} if role == "tool" else {})
        )
    return messages


def _mark(report: LearningScore, case: dict[str, Any], items: Sequence[MemoryItem]) -> None:
    tallies = report.passed.setdefault(case["language"], {check: [0, 0] for check in _CHECKS})
    for check, tally in tallies.items():
        state = "retired" if check == "retired" else "current"
        texts = [item.text for item in items if item.state == state]
        for pattern in case.get(check, ()):
            passed = any(re.search(pattern, text, re.I) for text in texts) != (check == "never")
            tally[0] += passed
            tally[1] += 1
            if not passed:
                report.misses.append(f"{case['name']}: not {_CHECKS[check].lower()}: {pattern}")


def lines(report: LearningScore) -> list[str]:
    rows = [["", *_CHECKS.values()]]
    for language, tallies in report.passed.items():
        rows.append([language, *(f"{passed}/{total}" for passed, total in tallies.values())])
    return [
        *("".join(f"{cell:10}" for cell in row).rstrip() for row in rows),
        *(f"Missed  {miss}" for miss in report.misses),
        f"{report.model}: {report.calls} calls, {report.unusable_answers} unusable answers, "
        f"{report.refused} proposals refused by the checks.",
        "The set is small and model-labelled: take it as a first check, not as a benchmark.",
    ]
