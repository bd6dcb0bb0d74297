"""The procedures in force make up a scope's instructions, which change in numbered versions."""

from collections.abc import Sequence
from difflib import unified_diff

import msgspec

from threadkeep._errors import InputError, NotFoundError
from threadkeep._memory.store.records import MemoryRecord, decode, encode
from threadkeep._memory.store.repository import INSTRUCTIONS, Edit, Repository
from threadkeep._storage import clock, keys

MOST_RULES = 24  # a rollback may swap them all in one commit


class Edition(msgspec.Struct, frozen=True):
    """One version of the instructions. It points at its rules, so a forgotten one leaves it."""

    number: int = 0
    at: int = 0
    rules: tuple[tuple[str, int], ...] = ()


def edition(repo: Repository, number: int | None = None) -> Edition:
    """Read a version of the instructions, by default the last. Version 0 has no rules."""
    if number is None:
        stored = next((value for _, value in repo.rows(INSTRUCTIONS, reverse=True)), None)
    elif (stored := repo.row(INSTRUCTIONS + keys.number(min(number, 2**64)))) is None and number:
        raise NotFoundError(
            f"The instructions have no version {number}. The last is {edition(repo).number}."
        )
    return decode(stored, Edition) if stored else Edition()


def rules(repo: Repository, chosen: Edition) -> dict[str, str]:
    """By id, each rule's text as it stood in that edition."""
    versions = dict(chosen.rules)
    records = (record for record in repo.load(versions) if not record.expired)
    return {record.id: record.as_of(versions[record.id]).text for record in records}


def publish(edit: Edit) -> None:
    """Stage a new version of the instructions, if the procedures in force have changed."""
    standing, last = edit.standing("procedure"), edition(edit)
    if len(standing) > MOST_RULES:
        raise InputError(
            f"A scope has at most {MOST_RULES} procedures in force. Retire or merge one first."
        )
    if {r.id: r.text for r in standing} != rules(edit, last):
        new = Edition(last.number + 1, clock.now(), tuple((r.id, r.version) for r in standing))
        edit.put_row(INSTRUCTIONS + keys.number(new.number), encode(new))


def displaced(repo: Repository, rule: MemoryRecord) -> list[MemoryRecord]:
    """The rules in force that `rule` would take the place of."""
    subject = repo.fingerprint(rule.about, rule.topic)
    return [
        old
        for old in (repo.standing("procedure") if rule.topic else ())
        if repo.fingerprint(old.about, old.topic) == subject and old.id != rule.id
    ]


def enact(edit: Edit, rule: MemoryRecord) -> list[MemoryRecord]:
    """Put a rule in force. Returns those that it retired."""
    now = clock.now()
    retired = [
        edit.put(old.after("retired", state="retired", valid_until=now, replaced_by=rule.id))
        for old in displaced(edit, rule)
    ]
    edit.put(rule.changed(state="current", valid_until=None, replaced_by=None))
    publish(edit)
    return retired


def decide(edit: Edit, id: str, *, approved: bool) -> MemoryRecord:
    """Approve or deny a proposed rule. Deciding the same way twice changes nothing."""
    rule = edit.get(id)
    if rule.kind == "procedure" and rule.state == ("current" if approved else "denied"):
        return rule
    if rule.state not in ("proposed", "denied"):
        raise InputError(f"Memory {id} is not a proposed procedure. proposals() lists them.")
    if approved:
        enact(edit, rule.after("approved", valid_from=clock.now()))
    else:
        edit.put(rule.after("denied", state="denied"))
    return edit.get(id)


def roll_back(edit: Edit, number: int) -> None:
    wanted, now = rules(edit, edition(edit, number)), clock.now()
    for rule in edit.standing("procedure"):
        if rule.id not in wanted:
            edit.put(rule.after("retired", state="retired", valid_until=now))
    for rule in edit.load(wanted):
        if (rule.state, rule.text) != ("current", wanted[rule.id]):
            back = rule.after("restored", wanted[rule.id], state="current")
            edit.put(back.changed(valid_until=None, replaced_by=None))
    publish(edit)


def listing(texts: Sequence[str]) -> str:
    return "\n".join(f"- {text}" for text in texts)


def diff(old: Sequence[str], new: Sequence[str], old_name: str, new_name: str) -> str:
    before, after = ("\n".join(texts).splitlines() for texts in (old, new))
    return "\n".join(unified_diff(before, after, old_name, new_name, lineterm=""))
