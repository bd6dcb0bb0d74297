"""A session's messages as the SDK's items, and the way back."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, groupby
from typing import Any

from agents import ModelResponse

from threadkeep import Usage
from threadkeep.integrations.adapter import StoredMessage
from threadkeep.integrations.adapter.messages import (
    FormatName,
    Opaque,
    Outcome,
    Record,
    plain,
    response_record,
    to_items,
    to_record,
)

FORMAT: FormatName = "openai-responses"
_MADE_UP_ID = "__fake_id__"  # for models whose API has no ids


def items_of(*history: StoredMessage) -> list[dict[str, Any]]:
    return to_items(history, FORMAT)


def without(item: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in item.items() if key not in keys}


def last_items(history: Sequence[StoredMessage], limit: int) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for stored in reversed(history):
        if len(found) >= limit:
            break
        found += reversed(items_of(stored))
    return found[:limit][::-1]


def with_provider_data(
    items: list[dict[str, Any]], history: Sequence[StoredMessage]
) -> list[dict[str, Any]]:
    """A request's items with the SDK's own notes, by which it sends each vendor its reasoning."""
    # A request holds the end of the history, less the thinking that was left out.
    noted: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for item in last_items(history, 2 * len(items)):
        if "provider_data" in item:
            notes = {key: value for key, value in item.items() if key in ("id", "provider_data")}
            noted.setdefault(identity(item), []).append(notes)
    # From the end, since two replies may say the same.
    return [(noted.get(identity(item)) or [{}]).pop() | item for item in reversed(items)][::-1]


def last_exchange(history: Sequence[StoredMessage]) -> list[dict[str, Any]]:
    """The items from the last message that is not the assistant's."""
    start = len(history)
    while start and history[start - 1].record.message.role == "assistant":
        start -= 1
    return items_of(*history[max(start - 1, 0) :])


def unanswered(history: Sequence[StoredMessage]) -> list[dict[str, Any]]:
    """The shell, patch and computer calls of the last reply that have no output."""
    answered: set[str | None] = set()
    found: list[dict[str, Any]] = []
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
    return response_record(items, FORMAT, Outcome("finished", usage, model))


def to_records(items: Sequence[Any], saved: Record | None, held: Record | None) -> list[Record]:
    """Leaves out the items of the reply that was `saved` ahead of its tools.

    Those of the reply that is `held` become one response, with its usage.
    """
    given = [to_record(item, FORMAT, place=f"items[{i}]") for i, item in enumerate(items)]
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


def new_input(given: list[dict[str, Any]], history: list[dict[str, Any]]) -> list[dict[str, Any]]:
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


def with_items(response: Record, items: list[dict[str, Any]]) -> Record:
    return replace(response, value={**response.value, "output": items})


def identity(item: dict[str, Any]) -> tuple[str, str, str]:
    """The same for an item before and after the runner has tidied it."""
    kind = item.get("type") or "message"
    for key in ("call_id", "encrypted_content", "id"):
        if item.get(key) and item[key] != _MADE_UP_ID:
            return kind, key, item[key]
    return kind, "content", repr([item.get(key) for key in ("role", "content", "summary")])
