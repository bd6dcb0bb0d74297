"""`threadkeep memory …`: see, correct and remove what is remembered."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from threadkeep import Hit, InputError, Instructions, Memory, MemoryItem
from threadkeep._cli.checks import learning
from threadkeep._cli.loading import open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    Embedder,
    StoreUrl,
    UnusedStore,
    name_option,
    read_duration,
)
from threadkeep._cli.output import counted, print_json, print_result, warn
from threadkeep._memory.store.records import require_kind

commands = typer.Typer()
memory = typer.Typer(help="See, correct and remove what is remembered.", no_args_is_help=True)
commands.add_typer(memory, name="memory")

User = Annotated[str | None, name_option("--user", "Whose memory.")]
App = Annotated[str | None, name_option("--app", "Their memory in this app.")]
Shared = Annotated[str | None, name_option("--scope", "A shared scope, in place of a user.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="A memory's id, as `list` shows it.")]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="KIND", help="Only these. May be repeated.")
]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="What held at this ISO 8601 time.")]


@contextmanager
def _opened(
    store: str, user: str | None, app: str | None, scope: str | None, **options: Any
) -> Iterator[Memory]:
    if (user is None) == (scope is None):
        raise InputError("Say whose memory, with either --user ID or --scope NAME.")
    with open_existing(store, **options) as opened:
        yield opened.memory(user, app=app, scope=scope)
        if user is not None and app is None and (apps := opened.apps(user)):
            warn(f"This left out the user's apps: {', '.join(apps):.300}. Name one with --app.")


@memory.command("list")
def list_memories(
    user: User = None,
    app: App = None,
    scope: Shared = None,
    kind: Kinds = None,
    as_of: AsOf = None,
    all: Annotated[bool, typer.Option("--all", help="Retired and proposed ones too.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the memories."""
    kinds: Any = kind or None
    with _opened(store, user, app, scope) as opened:
        items = opened.list(kinds=kinds, as_of=as_of, all=all)
    print_result(items, [_item_line(item) for item in items] or ["No memories."], as_json)


@memory.command()
def recall(
    query: str,
    user: User = None,
    app: App = None,
    scope: Shared = None,
    kind: Kinds = None,
    as_of: AsOf = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Most hits. Ten, unless there is a budget.")
    ] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="TOKENS", min=1, help="As many hits as fit in this.")
    ] = None,
    tool_output: Annotated[
        bool, typer.Option("--tool-output", help="Search tool calls and their output too.")
    ] = False,
    embedder: Embedder = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Search memories and past messages."""
    kinds: Any = kind or None
    with _opened(store, user, app, scope, embedder=embedder) as opened:
        hits = opened.recall(
            query, limit=limit, budget=budget, kinds=kinds, as_of=as_of, tool_output=tool_output
        )
    print_result(hits, [_hit_line(hit) for hit in hits] or ["Nothing was found."], as_json)


@memory.command()
def get(
    id: Id,
    user: User = None,
    app: App = None,
    scope: Shared = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show where a memory came from, and how it has changed."""
    with _opened(store, user, app, scope) as opened:
        item = opened.get(id)
    until = f" until {item.valid_until:%Y-%m-%d}" if item.valid_until else ""
    lines = [
        _item_line(item),
        f"About {item.about}{f', on {item.topic}' if item.topic else ''}. "
        f"Confidence {item.confidence:.0%}. Held from {item.valid_from:%Y-%m-%d}{until}.",
        *([f"Replaced by {item.replaced_by}."] if item.replaced_by else []),
        *([f"Expires {item.expires:%Y-%m-%d %H:%M} UTC."] if item.expires else []),
        *(f"Step {number}: {step}" for number, step in enumerate(item.steps, 1)),
        "Sources:",
    ]
    for source in item.sources:
        place = f"  {source.session} #{','.join(map(str, source.entries))}" * bool(source.session)
        quote = f'  "{source.quote}"' * bool(source.quote)
        lines.append(f"  {source.at:%Y-%m-%d %H:%M}  {source.by}{place}{quote}")
    lines += ["History:", *(f"  {v.at:%Y-%m-%d %H:%M}  {v.action}  {v.text}" for v in item.history)]
    print_result(item, lines, as_json)


@memory.command()
def remember(
    text: str,
    user: User = None,
    app: App = None,
    scope: Shared = None,
    kind: Annotated[
        str, typer.Option(help="profile, fact, summary, episode or procedure.")
    ] = "fact",
    topic: Annotated[str | None, typer.Option(help="It replaces the last on this topic.")] = None,
    ttl: Annotated[str | None, typer.Option(help="How long it lasts, such as 30d.")] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Add a memory."""
    lifetime = None if ttl is None else read_duration(ttl, "--ttl")
    with _opened(store, user, app, scope) as opened:
        item = opened.remember(text, kind=require_kind(kind), topic=topic, ttl=lifetime)
    print_result(item, [_item_line(item)], as_json)


@memory.command()
def correct(
    id: Id,
    text: str,
    user: User = None,
    app: App = None,
    scope: Shared = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Reword a memory. Its history keeps the old text."""
    with _opened(store, user, app, scope) as opened:
        item = opened.correct(id, text)
    print_result(item, [_item_line(item)], as_json)


def _add_change(name: str, description: str) -> None:
    @memory.command(name, help=description)
    def change(
        id: Id,
        user: User = None,
        app: App = None,
        scope: Shared = None,
        store: StoreUrl = DEFAULT_STORE,
        as_json: AsJson = False,
    ) -> None:
        with _opened(store, user, app, scope) as opened:
            item = getattr(opened, name)(id)
        print_result(item, [_item_line(item)], as_json)


_add_change("retire", "Mark a memory as no longer true.")
_add_change("restore", "Undo a retirement.")
_add_change("approve", "Put a proposed procedure in force.")
_add_change("deny", "Turn a proposed procedure down.")


@memory.command()
def forget(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="A memory's id.")] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="All that came from this session.")
    ] = None,
    all: Annotated[bool, typer.Option("--all", help="Everything in the scope.")] = False,
    user: User = None,
    app: App = None,
    scope: Shared = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Remove a memory for good.

    The messages that it came from are no longer recalled.
    """
    if [id is not None, session is not None, all].count(True) != 1:
        raise InputError("Give one of a memory's id, --session ID and --all.")
    with _opened(store, user, app, scope) as opened:
        if id is not None:
            gone = opened.forget(id)
        else:
            gone = opened.forget_all() if session is None else opened.forget_session(session)
    ids, hidden = [item.id for item in gone.memories], len(gone.messages)
    lines = [f"Memories forgotten: {gone:,}", *map(_item_line, gone.memories)]
    lines.append(f"Messages no longer recalled: {hidden:,}")
    print_result({"forgotten": int(gone), "ids": ids, "messages": hidden}, lines, as_json)


@memory.command()
def export(
    user: User = None,
    app: App = None,
    scope: Shared = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Print every memory with its sources and history, as JSON."""
    with _opened(store, user, app, scope) as opened:
        print_json(opened.export())


@memory.command()
def instructions(
    user: User = None,
    app: App = None,
    scope: Shared = None,
    version: Annotated[int | None, typer.Option(min=0, help="Show an earlier version.")] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show the procedures in force, and their last change."""
    with _opened(store, user, app, scope) as opened:
        shown = opened.instructions(version=version)
    print_result(shown, _instruction_lines(shown), as_json)


@memory.command()
def rollback(
    version: Annotated[int, typer.Argument(min=0, help="As `instructions` shows it.")],
    user: User = None,
    app: App = None,
    scope: Shared = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Put an earlier version's procedures in force again."""
    with _opened(store, user, app, scope) as opened:
        shown = opened.rollback(version)
    print_result(shown, _instruction_lines(shown), as_json)


@memory.command()
def proposals(
    user: User = None,
    app: App = None,
    scope: Shared = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the learned procedures that await approval."""
    with _opened(store, user, app, scope) as opened:
        waiting = opened.proposals()
    lines = [line for one in waiting for line in (_item_line(one.item), *_indented(one.diff))]
    print_result(waiting, lines or ["Nothing awaits approval."], as_json)


ModelName = Annotated[str, typer.Option(metavar="NAME", help="Such as anthropic:claude-opus-5.")]


@memory.command()
def learn(
    model: ModelName,
    user: Annotated[str, name_option("--user", "Whose sessions.")],
    app: App = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session.")] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Learn now from a user's new messages."""
    with _opened(store, user, app, None) as opened:
        learned = opened.learn(session=session, model=model)
    lines = [f"{change.action}  {_item_line(change.item)}" for change in learned.changes]
    lines += [f"forgotten  {_item_line(item)}" for item in learned.forgotten]
    lines += [f"refused  {reason}" for reason in learned.refused]
    lines.append(
        f"{counted(len(learned.changes), 'change')}, {counted(learned.calls, 'model call')}."
    )
    print_result(learned, lines, as_json)


@memory.command()
def score(model: ModelName, store: UnusedStore = None, as_json: AsJson = False) -> None:
    """Score a model's learning, in Korean and English."""
    report = learning.score(model)
    print_result(report, learning.lines(report), as_json)


def _instruction_lines(shown: Instructions) -> list[str]:
    change = ["Last change", *_indented(shown.diff)] if shown.diff else []
    return [f"Version {shown.version}", *_indented(shown.text or "No procedures."), *change]


def _indented(text: str) -> list[str]:
    return [f"  {line}" for line in text.splitlines()]


def _item_line(item: MemoryItem) -> str:
    state = "" if item.state == "current" else f"({item.state}) "
    return (
        f"{item.id}  {item.valid_from:%Y-%m-%d}  {item.kind:9}  {item.trust:9}  {state}{item.text}"
    )


def _hit_line(hit: Hit) -> str:
    place = hit.id or f"{hit.session} #{hit.seq}"
    return f"{place}  {hit.at:%Y-%m-%d}  {hit.kind:9}  {hit.trust:9}  {hit.text}"
