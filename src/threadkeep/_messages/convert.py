"""Carries messages and tool definitions to another format, and says what stays behind."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from threadkeep._errors import InputError
from threadkeep._messages.record import Record
from threadkeep._messages.unread import unread_keys
from threadkeep._plain import Json, Refusal
from threadkeep._providers.base import Format
from threadkeep._providers.fields import each
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Role,
    Text,
    Thinking,
    is_answer,
    leaves,
)
from threadkeep._providers.registry import FORMATS, MARKERS

Report = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Loss:
    """Something of entry `seq` that was left out or changed."""

    seq: int
    what: str

    def __str__(self) -> str:
        return f"entry {self.seq}: {self.what}"


class Messages(list[Json]):
    """A list of messages. `lost` says what a conversion could not carry."""

    lost: Sequence[Loss] = ()


def carry(message: Message, source: Format, target: Format, report: Report) -> Message:
    """The message as `target` can write it."""
    parts, speaker = list(message.parts), message.speaker
    # A provider's response may have these, and so may what an earlier version stored.
    for key in unread_keys(source, message.raw, message) if message.raw else ():
        report(f"what the message holds under {key!r:.60} is read by no format")
    if source is not target:
        parts = _carry_parts(parts, message.role, source, target, report)
        for loss in source.lost_beside_text(message.raw or {}):
            report(loss)
    if speaker and not target.names_speakers:
        if message.role == "user" and not any(map(is_answer, parts)):
            parts = _spoken_by(speaker, parts)
        else:
            report(f"the speaker's name has no place in {target.name}")
        speaker = None
    return Message(message.role, parts, speaker, message.raw if source is target else None)


def _spoken_by(speaker: str, parts: list[Part]) -> list[Part]:
    if parts and isinstance(parts[0], Text):
        return [Text(f"{speaker}: {parts[0].text}"), *parts[1:]]
    return [Text(f"{speaker}:"), *parts]


def _carry_parts(
    parts: Sequence[Part], role: Role, source: Format, target: Format, report: Report
) -> list[Part]:
    return [p for part in parts if (p := _carry_part(part, role, source, target, report))]


def _carry_part(
    part: Part, role: Role, source: Format, target: Format, report: Report
) -> Part | None:
    match part:
        case Text():
            for loss in source.lost_beside_text(part.raw) if part.raw else ():
                report(loss)
            return Text(part.text)
        case Call():
            for loss in source.lost_beside_text(part.raw or {}):
                report(loss)
            call = Call(part.id, part.name, part.given)
            if (
                not target.arguments_as_text
                and call.input is not call.given
                and "_raw" in call.input
            ):
                report("arguments that are not a JSON object are carried under '_raw'")
            return call
        case Result():
            parts = _carry_parts(part.parts, role, source, target, report)
            if part.is_error and not target.flags_errors:
                report(f"{target.name} has no error flag, so the result's text says so")
            return with_error_shown(Result(part.id, parts, part.is_error, name=part.name), target)
        case Media():
            return carry_media(part, role, target, report)
        case Thinking():
            report("thinking is private to its provider")
        case Compaction():
            report("a compaction is private to its provider")
        case Opaque() if part.type not in MARKERS:
            report(f"a '{part.type:.60}' block is private to its provider")
    return None


def with_error_shown(result: Result, target: Format) -> Result:
    """The result, with a failure said in its text if the target has no flag for that."""
    if result.is_error and not target.flags_errors:
        says_so = result.text.startswith(("Error:", "Error "))
        parts = result.parts if says_so else _spoken_by("Error", list(result.parts))
        return Result(result.id, parts, name=result.name)
    return result


def holding(result: Result, preferred: Format) -> tuple[Format, Result]:
    """The format to log a result in, and the result as that format writes it.

    Its media have to stay inside it: in a message beside it, they would pass for the user's.
    """
    if not any(isinstance(part, Media) for part in result.parts):
        return preferred, result

    def in_format(format: Format) -> Result:
        parts = _carry_parts(result.parts, "user", format, format, lambda _: None)
        return replace(result, parts=parts)

    def held(format: Format) -> int:
        items = format.write(Message("user", [in_format(format)]))
        if len(items) != 1 or len(parts := format.read(items[0]).parts) != 1:
            return -1
        return sum(isinstance(part, Media) for part in leaves(parts))

    best = max((preferred, *FORMATS), key=held)
    return best, in_format(best)


def carry_media(media: Media, role: Role, target: Format, report: Report) -> Part:
    """An attachment as the target can write it, or a text in its place where it cannot."""
    bare = Media(media.kind, media.real_mime, media.data, media.url, media.openai_file, media.name)
    if role == "user" and target.accepts(bare):
        return bare
    if (text := media.readable_text) is not None:
        report("a text document is carried as text")
        return Text(f"{media.name}:\n{text}" if media.name else text)
    report(f"{target.name} cannot take this {media.kind} here")
    return stand_in(media)


def stand_in(media: Media) -> Text:
    """Make the text that a model sees in place of an image or file that cannot be sent."""
    label = media.name or (media.url or "")[:500]
    return Text(f"[{media.kind} not shown: {label}]" if label else f"[{media.kind} not shown]")


def convert(records: Iterable[tuple[int, Record]], target: Format) -> Messages:
    """A history in one format. It is not repaired: only a request is."""
    converted, lost = Messages(), []
    run: list[Message] = []  # messages that the target holds as one

    def flush() -> None:
        if parts := [part for message in run for part in message.parts]:
            converted.extend(_write_whole(run[0].having(parts), target))
        run.clear()

    previous: Record | None = None
    pairs = _Pairs(target)
    for seq, record in records:
        paired = pairs.complete(seq, record)
        if record.format is target:
            flush()
            converted.extend(record.items)
        else:
            found: list[str] = []
            message = carry(paired, record.format, target, found.append)
            lost += [Loss(seq, what) for what in dict.fromkeys(found)]
            answers = bool(run and run[-1].results and message.results)
            if not answers and not continues(previous, record):
                flush()
            run.append(message)
        previous = record
    flush()
    converted.lost = lost
    return converted


class _Pairs:
    """Gives calls and results the ids or names that their own format let them go without."""

    def __init__(self, target: Format) -> None:
        self._target = target
        self._waiting: list[tuple[Call, str]] = []  # each with the id that it is given

    def complete(self, seq: int, record: Record) -> Message:
        parts = list(record.message.parts)
        if record.format.pairs_by_name and record.message.calls:
            self._waiting.clear()
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                needs_id = part.id == part.name and record.format.pairs_by_name
                if needs_id and record.format is not self._target:
                    parts[index] = replace(part, id=f"call_{seq}_{index}")
                self._waiting.append((part, cast(Call, parts[index]).id))
            elif isinstance(part, Result):
                wanted = part.id_among(call for call, _ in self._waiting)
                if found := next((one for one in self._waiting if one[0].id == wanted), None):
                    self._waiting.remove(found)
                    parts[index] = replace(part, id=found[1], name=found[0].name)
        return record.message.having(parts)


def _write_whole(message: Message, target: Format) -> list[Json]:
    only_text = len(message.parts) == 1 and isinstance(message.parts[0], Text)
    if only_text and target.takes_plain_text and not message.speaker:
        return [{"role": message.role, "content": message.text}]
    return target.write(message)


def continues(previous: Record | None, record: Record) -> bool:
    """Whether the two are items of one reply, appended one by one."""
    return previous is not None and all(
        r.format.itemised and not r.is_response and r.message.role == "assistant"
        for r in (previous, record)
    )


def convert_tools(tools: Any, target: Format) -> Any:
    """Function tools of any format become the target's. Anything else passes as it is."""

    def split(given: Json) -> list[Json]:
        tools = [given]
        for source in FORMATS:
            tools = [single for tool in tools for single in source.split_tool(tool)]
        return [one(tool) for tool in tools]

    def one(tool: Json) -> Json:
        for source in FORMATS:
            if (found := source.read_tool(tool)) is not None:
                return tool if source is target else target.write_tool(found)
        return tool

    is_config = isinstance(tools, dict) and "tools" in tools
    if not is_config and not isinstance(tools, list):
        raise InputError("tools must be a list of tool definitions, as the provider takes them.")
    try:
        groups = each(tools if is_config else {"tools": tools}, "tools", split)
    except Refusal as refusal:
        refusal.path.pop(0)
        raise refusal.as_error("tools") from None
    converted = [tool for group in groups for tool in group]
    if is_config and target.takes_tool_config and converted:
        return {**tools, "tools": converted}
    return converted or None
