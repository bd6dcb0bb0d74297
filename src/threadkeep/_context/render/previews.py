"""Short stand-ins for tool results and inputs, and the handles that read the originals back."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from threadkeep._context import wording
from threadkeep._context.identifiers import in_message, in_text, listed_within
from threadkeep._context.render.excerpts import Excerpts
from threadkeep._context.task.outcomes import parsed
from threadkeep._context.task.tables import whole_within
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log.edits import find_standing
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.convert import stand_in
from threadkeep._messages.record import Record
from threadkeep._providers.parts import Call, Media, Message, Opaque, Part, Result, Text, to_json

ATTACHMENTS = -1
"""The position that stands for all the images and files of a user's message."""

_HANDLE = re.compile(r"tk:(\d{1,18})\.(\d{1,9})")
_LINE_NUMBER = re.compile(r"(?<![\w.])\d{1,7}\b")
_MOST_SAVED = 8  # a table is at best this many times shorter than its JSON
_STAND_IN_CHARS = 240  # about what a stand-in takes: a shorter text is left as it is
_WIDEST_LINE = 400
_KEPT_ARGUMENT_CHARS = 80
_KEPT_ARGUMENTS = 12


def tool_parts(message: Message) -> list[Call | Result]:
    """A message's calls and results. A handle counts within these, which every format carries."""
    return [part for part in message.parts if isinstance(part, Call | Result)]


def handle_for(seq: int, position: int) -> str:
    return f"tk:{seq}.{position}"


def full_text(part: Call | Result) -> str:
    if isinstance(part, Call):
        return part.arguments
    if all(isinstance(inner, Text) for inner in part.parts):
        return part.text
    return "\n".join(_as_text(inner) for inner in part.parts)


def _as_text(part: object) -> str:
    if isinstance(part, Media):
        return part.readable_text or stand_in(part).text
    return part.text if isinstance(part, Text) else to_json(getattr(part, "raw", None))


def is_worth_shortening(part: Call | Result, chars: int) -> bool:
    if isinstance(part, Result) and any(isinstance(p, Media | Opaque) for p in part.parts):
        return True
    return len(full_text(part)) > chars * 3 // 2 + _STAND_IN_CHARS


def with_shortened(
    message: Message,
    seq: int,
    chars: Mapping[int, int],
    calls: Mapping[str, Call],
    data: Collection[str],
) -> Message:
    """The message with stand-ins. `chars` gives the length of the preview at each position.

    `calls` are those that its results answer, and `data` names the ones that may be rewritten.
    """
    parts: list[Part] = []
    position = 0
    for part in message.parts:
        if isinstance(part, Call | Result):
            if position in chars:
                handle = handle_for(seq, position)
                part = shortened(part, handle, chars[position], calls.get(part.id), part.id in data)
            position += 1
        elif isinstance(part, Media) and ATTACHMENTS in chars:
            part = stand_in(part)
        parts.append(part)
    return message.having(parts)


def describe_shortening(seq: int, position: int, chars: int) -> str:
    if position == ATTACHMENTS:
        return f"entry {seq}: attachments cleared to fit the budget"
    done = "swapped for a preview, as oversized" if chars else "cleared to fit the budget"
    return f"entry {seq}: tool content {done} (handle {handle_for(seq, position)})"


def shortened(
    part: Call | Result, handle: str, chars: int, call: Call | None, is_data: bool
) -> Call | Result:
    text = full_text(part)
    if isinstance(part, Call):
        return replace(part, given=_short_arguments(part, handle))
    if not chars:
        held = in_message(Message("user", [part]), 0) if text is part.text else in_text(text)
        short = wording.cleared(handle, listed_within(held, min(len(text) // 5, 200)))
    elif len(text) <= chars:
        short = text
    elif is_data and (table := _as_table(text, chars)):
        short = wording.preview(handle, text, table, "")
    else:
        short = _preview(part, text, handle, chars, call)
    return replace(part, parts=[Text(short)])


def _as_table(text: str, chars: int) -> str | None:
    """All the rows of a JSON result, if they fit once what repeats is said only once."""
    value = parsed(text) if len(text) <= chars * _MOST_SAVED else None
    return whole_within(value, chars) if isinstance(value, dict | list) else None


def _preview(result: Result, text: str, handle: str, chars: int, call: Call | None) -> str:
    width = min(_WIDEST_LINE, max(chars // 200 * 100, 100))
    # Kept, since a reduction tries several lengths.
    ranked: dict[int, Excerpts] = vars(result).setdefault("_excerpts", {})
    excerpts = ranked.get(width) or ranked.setdefault(width, Excerpts(text, width))
    if excerpts.errors:  # they say more than a list of identifiers would, and take its room
        return wording.preview(handle, text, excerpts.within(chars * 5 // 4), "")
    shown = excerpts.within(chars, _LINE_NUMBER.findall(call.arguments[:200])[:4] if call else ())
    seen = {one.value for one in in_text(shown)}
    hidden = listed_within((one for one in in_text(text) if one.value not in seen), chars // 2)
    return wording.preview(handle, text, shown, hidden)


def _short_arguments(call: Call, handle: str) -> dict[str, object]:
    arguments = list(call.input.items())[:_KEPT_ARGUMENTS]
    kept = {
        key: value for key, value in arguments if len(to_json({key: value})) <= _KEPT_ARGUMENT_CHARS
    }
    rest = to_json({key: value for key, value in call.input.items() if key not in kept})
    return {**kept, "_cleared": wording.cleared(handle, listed_within(in_text(rest), 120))}


def read_handle(reader: Reader, handle: object) -> str:
    match = _HANDLE.fullmatch(handle.strip().rstrip(".")) if isinstance(handle, str) else None
    if match is None:
        raise InputError(f"{handle!r:.60} is not a handle. One looks like 'tk:12.0'.")
    found, position = find_standing(reader, int(match[1])), int(match[2])
    is_message = found.original.kind is Kind.MESSAGE
    message = Record.from_body(found.body(reader)).message if is_message else None
    parts = tool_parts(message) if message else []
    if message and message.author == "user" and position == len(parts) and message.text:
        return message.text  # the record shortens a long request
    if position >= len(parts):
        raise NotFoundError(f"{reader.name} has no tool call or result at {match[0]}.")
    return full_text(parts[position])
