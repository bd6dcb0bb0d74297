"""A packet for a person to read, and the differences between two."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from threadkeep._handover.schema import conditions, statistics
from threadkeep._handover.schema.notes import listing, pending_posting
from threadkeep._handover.schema.parts import Item, Omission, items_of
from threadkeep._plain import fingerprint, printable

if TYPE_CHECKING:
    from threadkeep._handover.schema.packet import Packet

_TITLES: Final = {
    "goal": "Goal",
    "next_action": "Next action",
    "constraints": "Constraints",
    "decisions": "Decisions",
    "permissions": "Permissions",
    "pending": "Open calls",
    "steps": "Steps taken",
    "observations": "Observations",
    "hypotheses": "Hypotheses",
    "rejected": "Rejected hypotheses",
    "questions": "Open questions",
    "statistics": "Statistics",
    "verbatim": "Verbatim",
    "identifiers": "Identifiers",
    "artifacts": "Artifacts",
    "conditions": "Resume conditions",
    "state": "State (not shown to the model)",
    "omitted": "Left out",
}
# Text that would render as something else, or not at all, and so mislead a reviewer.
_MARKUP = re.compile(r"[\r\n]|<[A-Za-z/!?]|\]\(|\]:|```|~~|^\s*(?:#+|>)\s")


def to_markdown(packet: Packet) -> str:
    chain = " → ".join(origin.session for origin in packet.lineage)
    size = f"{packet.tokens:,} of {packet.budget:,} tokens"
    blocks = ["# Handover", _bullet(f"From {chain}, at entry {packet.source.head}; {size}")]
    for name, lines in _sections(packet).items():
        if lines:
            blocks += [f"## {_TITLES[name]}", "\n".join(map(_bullet, lines))]
    return printable("\n\n".join(blocks) + "\n")


def differences(old: Packet, new: Packet) -> dict[str, dict[str, list[str]]]:
    """By field, the lines that were removed and added. Fields that are the same are left out."""
    before, after = _sections(old, whole=True), _sections(new, whole=True)
    found = {}
    for name in _TITLES:
        was, now = set(before[name]), set(after[name])
        if was != now:
            found[name] = {
                "removed": [line for line in before[name] if line not in now],
                "added": [line for line in after[name] if line not in was],
            }
    return found


def _sections(packet: Packet, *, whole: bool = False) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {name: [] for name in _TITLES}
    for name, item in items_of(packet):
        lines[name].append(_item(item))
    notes = (pending_posting(call).note for call in packet.pending)
    counted = statistics.groups(one for one in packet.statistics if one.shown or whole)
    state = {**packet.state, **packet.packed_state}
    return lines | {
        "permissions": [str(packet.permissions)] if packet.permissions else [],
        "pending": [f"{note.kind}: {note.text}" for note in notes],
        "statistics": [statistics.describe(group) for group in counted],
        "identifiers": listing(packet.identifiers, -1).splitlines(),
        "artifacts": [f"{one.path} (sha256 {one.sha256})" for one in packet.artifacts],
        "conditions": [conditions.describe(one) for one in packet.conditions],
        "state": [f"{key} ({fingerprint(state[key])[:8]})" if whole else key for key in state],
        "omitted": [_omission(one) for one in packet.omitted],
    }


def _item(item: Item) -> str:
    marks = [item.by, item.kind, "irreversible" * item.irreversible, item.quote and "proposed"]
    cited = ", ".join(map(str, item.sources))
    parts = [item.text, item.reason and f"Because: {item.reason}"]
    parts.append(f"({', '.join(filter(None, marks))}{f'; {cited}' * bool(cited)})")
    return ("\n" if "\n" in item.text else " ").join(filter(None, parts))


def _omission(omission: Omission) -> str:
    def ranges() -> Iterator[str]:
        for low, high in omission.entries:
            yield str(low) if low == high else f"{low}-{high}"

    entries = f", entries {', '.join(ranges())}" if omission.entries else ""
    count = f" ({omission.count})" if omission.count else ""
    return f"{omission.what}{count}: {omission.session}{entries}"


def _bullet(text: str) -> str:
    if not _MARKUP.search(text):
        return f"- {text}"
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return "- " + "\n  ".join([fence, *text.splitlines(), fence])
