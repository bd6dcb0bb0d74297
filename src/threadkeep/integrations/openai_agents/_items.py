"""A session's messages as the SDK's items, and the way back."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, groupby
from typing import Any

from agents import ModelResponse

from threadkeep._messages.convert import convert
from threadkeep._messages.record import Record, to_record
from threadkeep._plain import Json, plain
from threadkeep._providers.base import without
from threadkeep._providers.parts import Opaque, Outcome, Usage
from threadkeep._providers.registry import RESPONSES
from threadkeep.integrations.adapter._history import Stored, bodies
from threadkeep.integrations.adapter._translation import response_record

_MADE_UP_ID = "__fake_id__"  # for models whose API has no ids


def items_of(*history: Stored) -> list[Json]:
    """Copies, which the caller may change."""
    items: list[Json] = []
    for body in bodies(history):
        if body[0] == RESPONSES.code and not body[2]:  # a lone item, as the runner gave it
            items.append(body[1])
        else:
            items += convert([(0, Record.from_body(body))], RESPONSES)
    return items


def last_items(history: Sequence[Stored], limit: int) -> list[Json]:
    found: list[Json] = []
    for stored in reversed(history):
        if len(found) >= limit:
            break
        found += reversed(items_of(stored))
    return found[:limit][::-1]


def last_exchange(history: Sequence[Stored]) -> list[Json]:
    """The items from the last message that is not the assistant's."""
    start = len(history)
    while start and history[start - 1].record.message.role == "assistant":
        start -= 1
    return items_of(*history[max(start - 1, 0) :])


def unanswered(history: Sequence[Stored]) -> list[Json]:
    """The shell, patch and computer calls of the last reply that have no output."""
    answered: set[str | None] = set()
    found: list[Json] = []
    has_replied = False
    for stored in reversed(history):
        message = stored.record.message
        if has_replied and message.role != "assistant":
            break
        has_replied = message.role == "assistant"
        for part in reversed(message.parts):
            if isinstance(part, Opaque) and part.raw:
                answered.add(part.closes)
                if part.opens and part.opens not in answered and part.type.endswith("_call"):
                    found.insert(0, part.raw)
    return found


def reply_of(response: ModelResponse, model: str | None) -> Record:
    used, details = response.usage, response.usage.input_tokens_details
    written = getattr(details, "cache_write_tokens", 0) or 0
    usage = Usage(used.input_tokens, used.output_tokens, details.cached_tokens or 0, written)
    items = [
        without(item, "status") if item.get("status") is None else item
        for item in plain(response.to_input_items(), "response")
    ]
    return response_record(items, RESPONSES, Outcome("finished", usage, model))


def to_records(items: Sequence[Any], saved: Record | None, held: Record | None) -> list[Record]:
    """Leaves out the items of the reply that was `saved` ahead of its tools.

    Those of the reply that is `held` become one response, with its usage.
    """
    given = [to_record(item, f"items[{i}]", RESPONSES) for i, item in enumerate(items)]
    known = set(map(identity, saved.items if saved else ()))
    records: list[Record] = []
    for is_reply, run in groupby(given, lambda record: record.message.role == "assistant"):
        group = list(run)
        names = {identity(record.value) for record in group}
        if any(key == "call_id" for _, key, _ in known & names):
            group = [record for record in group if identity(record.value) not in known]
        if is_reply and group and held and names <= set(map(identity, held.items)):
            group = [with_items(held, [record.value for record in group])]
        records += group
    return records


def new_input(given: list[Json], history: list[Json]) -> list[Json]:
    """What follows the history, of which the runner may drop anything but the user's messages."""
    said = [place for place, item in enumerate(history) if item.get("role") == "user"]
    sent = [place for place, item in enumerate(given) if item.get("role") == "user"]
    # A resumed run reads only the end of the history, and has nothing to add to its last result.
    resumes = any(
        "call_id" in item and identity(item) in map(identity, history) for item in given[-1:]
    )
    if resumes or len(sent) < len(said):
        return []
    start = sent[len(said) - 1] + 1 if said else 0
    rest = history[said[-1] + 1 if said else 0 :]
    known = {*map(identity, rest), *(identity(without(item, "id")) for item in rest)}
    return list(dropwhile(lambda item: identity(item) in known, given[start:]))


def with_items(response: Record, items: list[Json]) -> Record:
    return replace(response, value={**response.value, "output": items})


def identity(item: Json) -> tuple[str, str, str]:
    """The same for an item before and after the runner has tidied it."""
    kind = item.get("type") or "message"
    for key in ("call_id", "encrypted_content", "id"):
        if item.get(key) and item[key] != _MADE_UP_ID:
            return kind, key, item[key]
    return kind, "content", repr([item.get(key) for key in ("role", "content", "summary")])
