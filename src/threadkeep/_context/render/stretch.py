"""Repairs and counts a request's messages, going on from the stretch that the last call did.

What stands before a reply never depends on what follows that reply, apart from a late result. So
the work is kept up to the last reply, and done again from there if the same messages lead up to it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from threadkeep._context.render.compact_json import with_compact_results
from threadkeep._context.render.media_limits import fitted, media_of
from threadkeep._context.render.repair import Piece, Repair, UnsettledError, stands_alone
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._messages.convert import Loss
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Call, Media
from threadkeep._providers.profile import Rules


class Setting(NamedTuple):
    """All that decides how messages are sent, beside the messages themselves."""

    format: Format
    rules: Rules
    counter: TokenCounter
    compacts_json: bool
    many_images: bool


@dataclass(frozen=True, slots=True)
class Stretch:
    """The opening messages of a request as they were given and as they are sent. None changes."""

    setting: Setting
    given: list[Piece] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of the pieces
    losses: list[Loss] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    has_calls: bool = False
    # What each step has to know to go on from here.
    calls: Mapping[str, Call] = field(default_factory=dict)
    repair: Repair | None = None
    used: frozenset[str] = frozenset()


def arrange(
    given: list[Piece], setting: Setting, earlier: Stretch | None
) -> tuple[Stretch, Stretch | None]:
    """All the messages as they are sent, and the stretch of them that a later call can start at."""
    nothing = Stretch(setting)
    settled = earlier if earlier and _leads(earlier, given, setting) else nothing
    with suppress(UnsettledError):
        if (cut := _last_cut(given, len(settled.given))) is not None:
            settled = _extended(settled, given[:cut], is_whole=False)
        whole = _extended(settled, given, is_whole=True)
        return whole, settled if settled.given else None
    return _extended(nothing, given, is_whole=True), None


def _leads(earlier: Stretch, given: list[Piece], setting: Setting) -> bool:
    length = len(earlier.given)
    return (
        earlier.setting == setting
        and length < len(given)
        and _starts_reply(given, length)
        and given[:length] == earlier.given  # quick, since most hold the very same message
    )


def _starts_reply(given: list[Piece], at: int) -> bool:
    """Whether a reply begins here, behind something that it would not be joined to."""
    if given[at].message.role != "assistant" or given[at - 1].message.role == "assistant":
        return False
    before = (given[n] for n in range(at - 1, -1, -1) if given[n].message.role == "assistant")
    return next((piece.seq for piece in before), None) != given[at].seq


def _last_cut(given: list[Piece], after: int) -> int | None:
    for at in range(len(given) - 1, after, -1):
        if _starts_reply(given, at):
            reply = (piece for piece in given[at:] if piece.seq == given[at].seq)
            if stands_alone([part for piece in reply for part in piece.message.parts]):
                return at
    return None


def _extended(start: Stretch, given: list[Piece], *, is_whole: bool) -> Stretch:
    """`start`, and the rest of `given` behind it. Unless that is the whole, a reply follows."""
    format, rules, counter, compacts_json, _ = start.setting
    losses, calls, used = list(start.losses), dict(start.calls), set(start.used)
    repair = Repair(format, rules, lambda seq, what: losses.append(Loss(seq, what)), start.repair)
    pieces = given[len(start.given) :]
    pieces = repair.run(with_compact_results(pieces, calls) if compacts_json else pieces, is_whole)
    media = _fit_media(pieces, start.setting, losses)
    repaired = [piece.message for piece in pieces]
    if (messages := format.finish(repaired, used)) is not repaired:
        pieces = [Piece(old.seq, message) for old, message in zip(pieces, messages, strict=True)]
    return Stretch(
        start.setting,
        given,
        start.pieces + pieces,
        start.sizes + [sum(map(counter.part, message.parts)) for message in messages],
        losses,
        start.media + media,
        start.has_calls or any(message.calls for message in messages),
        calls,
        repair,
        frozenset(used),
    )


def _fit_media(pieces: list[Piece], setting: Setting, losses: list[Loss]) -> list[Media]:
    """Bring each piece within the limits on media, in place. Returns the media that are sent."""
    sent: list[Media] = []
    for index, piece in enumerate(pieces):
        if piece.message.role == "user" and media_of(piece.message):
            found: list[str] = []
            message = fitted(
                piece.message, setting.format, setting.rules, setting.many_images, found.append
            )
            pieces[index] = Piece(piece.seq, message)
            # Results are joined into a piece with no entry, and go by that of their calls.
            seq = piece.seq or pieces[max(index - 1, 0)].seq
            losses += [Loss(seq, what) for what in dict.fromkeys(found)]
            sent += media_of(message)
    return sent
