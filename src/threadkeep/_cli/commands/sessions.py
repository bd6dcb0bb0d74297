"""The commands that look at sessions: `sessions`, `show`, `context` and `fork`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from threadkeep import Context, Entry, Policy, Session, SessionInfo
from threadkeep._cli.commands.conversations import Archived, Cursor, Limit, Subagents
from threadkeep._cli.loading import last_inputs, open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    FORMAT_NAMES,
    AsJson,
    At,
    Budget,
    Model,
    OnlyApp,
    OnlyUser,
    SessionId,
    StoreUrl,
    or_any,
)
from threadkeep._cli.output import (
    listing_of,
    one_line,
    print_json,
    print_result,
    to_json,
    warn,
)
from threadkeep._messages.convert import continues
from threadkeep._messages.record import Record
from threadkeep._plain import printable
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Part,
    Result,
    Text,
    Thinking,
)
from threadkeep._providers.registry import format_named
from threadkeep._transcripts.conversation import main_format

commands = typer.Typer()

_SHOWN_CHARACTERS = 1_000
_WIDEST_COLUMN = 40


@commands.command()
def sessions(
    user: OnlyUser = None,
    app: OnlyApp = None,
    archived: Archived = None,
    subagents: Subagents = False,
    limit: Limit = 100,
    cursor: Cursor = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List sessions, the last written first."""
    with open_existing(store) as opened:
        page = opened.sessions(
            user=or_any(user),
            app=or_any(app),
            archived=archived,
            subagents=subagents,
            limit=limit,
            cursor=cursor,
        )
    if as_json:
        print_json({"items": page, "cursor": page.cursor})
        return
    print("\n".join(_listing(page)) if page else "No sessions.")
    if page.cursor:
        warn(f"There are more. Add --cursor {page.cursor}")


@commands.command()
def show(
    id: SessionId,
    at: At = None,
    entries: Annotated[
        bool, typer.Option("--entries", help="Every entry, with edits and reductions.")
    ] = False,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the last so many messages.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long texts.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Print a session's messages, pins, notes and state."""
    with open_existing(store) as opened:
        session = opened.session(id, create=False)
        head = session.head if at is None else at
        pins = session.pins(at=head)  # which refuses an entry that the session does not have
        facts: dict[str, Any] = {"id": session.id, "user": session.user, "head": head}
        facts |= {"app": session.app, "private": session.private}
        if entries:
            facts["entries"] = [e for e in session.entries(limit=head) if e.seq <= head]
            blocks = [_entry_block(entry) for entry in facts["entries"]]
        else:
            history = [(entry, _record(entry)) for entry in session.history(at=head, limit=last)]
            facts["messages"] = [item for _, record in history for item in record.items]
            facts["pins"], facts["notes"] = pins, session.notes(at=head)
            facts["state"] = session.state.snapshot(at=head)
            blocks = [_message_block(entry, record.message) for entry, record in history]
            blocks += [(f"#{n.seq} {n.kind}", [n.text]) for n in facts["pins"] + facts["notes"]]
            if facts["state"]:
                blocks.append(("state", [f"{k} = {v!r}" for k, v in facts["state"].items()]))
    if as_json:
        print_json(facts)
        return
    owner = "" if session.user is None else f", user {session.user}"
    bounds = "".join(f", {word}" for word in _bounds(session))
    print(one_line(f"Session {session.id}{owner}{bounds}, as of entry {head}"))
    for title, texts in blocks:
        print(f"\n{one_line(title)}")
        for text in texts:
            # Indented, so that no stored line passes for a heading.
            shown = (text if full else _shortened(text)).replace("\r\n", "\n")
            print("  " + printable(shown).replace("\n", "\n  "))


@commands.command()
def context(
    id: SessionId,
    format: Annotated[str | None, typer.Option(metavar="NAME", help=f"{FORMAT_NAMES}.")] = None,
    budget: Budget = None,
    model: Model = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    at: At = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Explain a session's next request. Nothing is written.

    With --at a reply, it is the request that produced that reply. What you leave out is as it was
    in the last request.
    """
    options = {"format": format, "budget": budget, "model": model, "system": system}
    with open_existing(store) as opened:
        given = {name: value for name, value in options.items() if value is not None}
        session = opened.session(id, create=False)
        if at and (asked := _before_reply(session, at)):
            warn(f"Entry {at} is a reply. This is the request behind it, as of entry {asked}.")
            at = asked
        built = _preview(session, given, at)
    if as_json:
        facts = {"request": built.request, "tokens": built.tokens, "head": built.head}
        print_json({**facts, "explanation": built.explain()})
    else:
        print(printable(str(built.explain())))


@commands.command()
def fork(
    id: SessionId,
    new_id: Annotated[str, typer.Argument(metavar="NEW", help="The fork's id.")],
    at: At = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Start a session from another's history. Nothing is copied."""
    with open_existing(store) as opened:
        made = listing_of(opened.session(id, create=False).fork(new_id, at=at))
    print_result(made, [f"Forked {id} at entry {made['head']} as {new_id}."], as_json)


def _record(entry: Entry) -> Record:
    format = format_named(entry.format)
    return Record(format, entry.data, format.is_response(entry.data), entry.incomplete)


def _before_reply(session: Session, at: int) -> int | None:
    """If entry `at` is part of a reply, find the entry that the reply's request was built from."""
    later = None
    for seq in range(at, 0, -1):
        found = [entry for entry in session.entries(seq, limit=1) if entry.seq == seq]
        record = _record(found[0]) if found and found[0].kind == "message" else None
        if found and later and not continues(record, later):
            return session.head_behind(seq + 1)
        if not record or record.message.role != "assistant":
            break
        later = record
    return None


def _preview(session: Session, given: dict[str, Any], at: int | None) -> Context:
    last = last_inputs(session, at)
    if last and not given:
        return session.context(at=at, preview=True)
    if last.get("own_counter"):
        warn("The last request had its own count_tokens. This one uses the built-in estimate.")
    chosen = last | given
    if "format" not in chosen:
        chosen["format"] = main_format(_record(e).format for e in session.history(at=at)).name
    return session.context(
        chosen["format"],
        system=chosen.get("system"),
        tools=chosen.get("tools"),
        model=chosen.get("model"),
        policy=Policy(budget=chosen.get("budget"), **chosen.get("settings", {})),
        at=at,
        preview=True,
    )


def _listing(page: Sequence[SessionInfo]) -> Iterator[str]:
    """Lay out the table of sessions. Ids are whole, to be copied."""
    users = [one_line(info.user or "-") for info in page]
    width = min(max(map(cell_len, ["User", *users])), _WIDEST_COLUMN)
    yield f"{'Updated':<25}  Entries  {'User':<{width}}  Session"
    for info, user in zip(page, users, strict=True):
        padded = user + " " * (width - cell_len(user))
        facts = _bounds(info) + ([] if info.parent is None else [f"fork of {info.parent}"])
        facts += ["archived"] * info.archived + ["subagent"] * info.subagent
        title = f"  {one_line(info.title)}" if info.title else ""
        aside = f"  ({one_line(', '.join(facts))})" if facts else ""
        yield f"{_time(info.updated)}  {info.head:>7,}  {padded}  {one_line(info.id)}{title}{aside}"


def _bounds(session: Session | SessionInfo) -> list[str]:
    return ([] if session.app is None else [f"app {session.app}"]) + ["private"] * session.private


def _time(moment: datetime | None) -> str:
    return moment.isoformat(" ", "seconds") if moment else ""


def _shortened(text: str) -> str:
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}… ({len(text):,} characters; --full shows all)"


def _message_block(entry: Entry, message: Message) -> tuple[str, list[str]]:
    speaker = f" ({message.speaker})" if message.speaker else ""
    title = (
        f"#{entry.seq} {entry.role}{speaker}  {_time(entry.at)}" + "  incomplete" * entry.incomplete
    )
    return title, [_describe(part) for part in message.parts]


def _entry_block(entry: Entry) -> tuple[str, list[str]]:
    target = f" of #{entry.target}" if entry.target else ""
    title = f"#{entry.seq} {entry.kind}{target}  {_time(entry.at)}"
    reason = [entry.text] if entry.text and entry.kind in ("inputs", "reduction") else []
    return title, reason + ([] if entry.data is None else [to_json(entry.data, indent=None)])


def _describe(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Call():
            return f"[call {part.id}] {part.name} {part.arguments}"
        case Result():
            label = "error from" if part.is_error else "result of"
            return f"[{label} {part.id}] " + "\n".join(map(_describe, part.parts))
        case Media():
            return f"[{part.kind}] {part.name or part.url or part.mime or ''}"
        case Thinking() | Compaction():
            return f"[{type(part).__name__.lower()}] {part.text}"
    return f"[{part.type}]"
