"""How a model reads what is recalled. Logs hold checksums of these texts: change none lightly."""

import re

from threadkeep._context.wording import PREFERENCE_LABEL
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._search.query import Match
from threadkeep._storage.clock import to_datetime

_WHOSE_MESSAGE = {"user": "user", "assistant": "assistant", "tool": "untrusted tool output"}
_WHOSE_MEMORY = {
    "caller": "memory",
    "user": "memory, from the user",
    "assistant": "unverified memory, from the assistant",
    "tool": "untrusted memory, from tool output",
}


def day(at: int, offset: int) -> str:
    return to_datetime(at, offset).date().isoformat()


def day_of(record: MemoryRecord) -> str:
    """When it was last said, or when it ended."""
    last = record.evidence[-1]
    return day(last.at if record.valid_until is None else record.valid_until, last.offset)


def message(text: str, day: str, role: str, speaker: str | None) -> str:
    named = f" {_label(speaker)}" if speaker and role != "tool" else ""
    return _item(f"{day} {_WHOSE_MESSAGE[role]}{named}", text)


def hit(found: Match) -> str:
    return message(found.text, day(found.at, found.offset), found.role or "tool", found.speaker)


def memory(record: MemoryRecord, version: int, day: str, shared: str, ended: bool) -> str:
    then = record.as_of(version)
    if record.kind == "procedure":
        return f"This rule is withdrawn: {then.text}" if ended else then.text
    labels, text = [_WHOSE_MEMORY[then.trust]], then.text
    if record.preference and not ended:
        labels = [PREFERENCE_LABEL]
    if record.kind == "episode":
        labels.append(f"an earlier task that {'went well' if record.succeeded else 'failed'}")
        text += "".join(f"\n{n}. {step}" for n, step in enumerate(record.steps, 1))
    if record.kind == "summary":
        labels.append(f"summary of a conversation on {_label(record.topic)}".removesuffix(" on "))
    if shared:
        labels.append(f"shared in {_label(shared)}")
    if ended or then.action == "corrected":
        labels.append("no longer true" if ended else "corrected")
    return _item(f"{day} {', '.join(labels)}", text)


def _item(heading: str, text: str) -> str:
    return f"[{heading}] {text.strip()}"


def _label(name: str) -> str:
    return re.sub(r"[\s\[\]]+", " ", name).strip()[:60]
