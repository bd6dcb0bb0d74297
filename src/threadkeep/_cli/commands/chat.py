"""`threadkeep chat`: reads lines, streams replies, and obeys slash commands."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from importlib import import_module
from typing import Annotated

import typer

from threadkeep import (
    Agent,
    Event,
    InputError,
    Model,
    Policy,
    Reply,
    Session,
    ThreadkeepError,
    open,
)
from threadkeep._agent.turn import last_turn
from threadkeep._cli.commands.approvals import describe
from threadkeep._cli.loading import last_inputs, load_object
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    Budget,
    Private,
    StoreUrl,
    name_option,
    or_any,
)
from threadkeep._cli.output import cached_share, counted, one_line, print_json, to_json, warn
from threadkeep._messages.record import to_record
from threadkeep._models.model import to_model
from threadkeep._plain import printable

commands = typer.Typer()


@commands.command()
def chat(
    id: Annotated[str, typer.Argument(metavar="SESSION", help="Started or resumed.")] = "chat",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as anthropic:claude-opus-5.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your own Agent, with its tools.")
    ] = None,
    user: Annotated[str | None, name_option("--user", "Whose session it is.")] = None,
    app: Annotated[str | None, name_option("--app", "The app, within which recall stays.")] = None,
    private: Private = False,
    system: Annotated[str | None, typer.Option(help="By default the session's last.")] = None,
    budget: Budget = None,
    window: Annotated[
        int | None, typer.Option(metavar="TOKENS", min=2, help="For a model that is not listed.")
    ] = None,
    summary_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Summarise old turns with this model.")
    ] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Chat with a model in a session that resumes. /help lists the commands."""
    chosen: Agent | Model
    if agent is not None:
        if any(given is not None for given in (model, system, budget, window)):
            raise InputError("--agent brings its own model, system prompt, budget and window.")
        if not isinstance(loaded := load_object(agent), Agent):
            raise InputError(f"{agent} is not a threadkeep.Agent.")
        chosen = loaded
    elif model is None:
        raise InputError("Name a model, as in --model anthropic:claude-opus-5, or give --agent.")
    else:
        chosen = Model(model, window=window)
    summarizer = None if summary_model is None else to_model(summary_model)
    if isinstance(chosen, Model) and summary_model == model:
        summarizer = chosen  # with its window
    with open(store, model=summarizer) as opened:
        session = opened.session(id, user=or_any(user), app=or_any(app), private=private or None)
        if isinstance(chosen, Model):
            chosen = _plain_agent(session, chosen, system, budget)
        Chat(chosen, session, summarizer or chosen.model, as_json).run()


def _plain_agent(session: Session, model: Model, system: str | None, budget: int | None) -> Agent:
    """Make an agent with no tools. It keeps the last request's inputs, so that the cache holds."""
    if last_turn(session).runs:
        raise InputError(
            f"{session.id!r} has unfinished tool calls. Give its own agent with --agent."
        )
    last = last_inputs(session)
    if system is None and (logged := last.get("system")):
        system = to_record(
            {"role": "system", "content": logged}, "system", logged=True
        ).message.text
    if budget is None and last.get("model") == model.id:
        budget = last["budget"]
    return Agent(model, system=system or None, policy=Policy(budget=budget))


_HELP = """\
/pin TEXT            keep this in every later request
/explain             what the next request holds, and why
/fold                summarise all but the last two turns
/undo                undo the last fold
/fork ID [ENTRY]     go on in a new session, from here or from an earlier entry
/approve CALL        let a waiting tool call run
/deny CALL [REASON]  refuse it
/settle CALL RESULT  say what became of a call whose outcome is unknown
/rerun CALL          run it again instead
/resume              finish a turn that was interrupted
/quit                leave (or Ctrl-D); Ctrl-C stops a reply
Start with // to send a message that begins with a slash."""
_SHOWN_CHARACTERS = 200


class Chat:
    """A chat at the terminal, between the user and an agent, in one session at a time."""

    def __init__(self, agent: Agent, session: Session, summarizer: Model, as_json: bool) -> None:
        self._agent = agent
        self._session = session
        self._summarizer = summarizer
        self._as_json = as_json
        self._mid_line = False
        self._commands: dict[str, Callable[[str], None]] = {
            "/pin": self._pin,
            "/explain": lambda _: self._say(str(self._session.context(preview=True).explain())),
            "/fold": self._fold,
            "/undo": self._undo,
            "/fork": self._fork,
            "/approve": self._approve,
            "/deny": self._deny,
            "/settle": self._settle,
            "/rerun": self._rerun,
            "/resume": lambda _: self._answer(None),
            "/help": lambda _: self._say(_HELP),
        }

    def run(self) -> None:
        """At a terminal an error is shown and the chat goes on. Piped input stops at the first."""
        interactive = sys.stdin.isatty()
        if interactive:
            with suppress(ImportError):
                import_module("readline")  # gives input() editing and history
        self._greet()
        while True:
            try:
                line = input("> " if interactive and not self._as_json else "").strip()
            except (EOFError, KeyboardInterrupt):
                return
            except UnicodeDecodeError as error:
                raise InputError(f"The input is not {error.encoding} text.") from None
            if line == "/quit":
                return
            try:
                self._obey(line)
            except (ThreadkeepError, KeyboardInterrupt) as error:
                self._end_line()
                if not interactive:
                    raise
                warn(str(error) or "Stopped.")
                self._offer_resume()

    def _greet(self) -> None:
        session = self._session
        state = f"Resuming at entry {session.head} of" if session.head else "Starting"
        self._say(f"{state} {one_line(session.id)} with {self._agent.model.name}. Try /help.")
        if text := last_turn(session).text:
            self._say(f"Last reply: {text}")
        self._offer_resume()

    def _offer_resume(self) -> None:
        waiting = self._session.pending()
        for pending in waiting:
            self._say(describe(pending))
        if not waiting and last_turn(self._session).wants_model:
            self._say("The last turn is stored but unfinished. /resume finishes it.")

    def _obey(self, line: str) -> None:
        name, _, rest = line.partition(" ")
        if name in self._commands:
            self._commands[name](rest.strip())
        elif line.startswith("/") and not line.startswith("//"):
            raise InputError(f"There is no command {name:.40}. /help lists them.")
        elif line:
            self._answer(line.removeprefix("/"))

    def _answer(self, message: str | None) -> None:
        with closing(self._agent.stream(self._session, message)) as events:
            for event in events:
                if self._as_json:
                    print_json(event, indent=None)
                else:
                    self._show(event)

    def _show(self, event: Event) -> None:
        if event.kind == "text":
            print(printable(event.text), end="", flush=True)
            self._mid_line = not event.text.endswith("\n")
        elif event.kind == "retry":
            self._say(f"[Starting the reply again. {event.text}]")
        elif event.kind in ("tool_call", "tool_result"):
            called = event.kind == "tool_call"
            detail = to_json(event.arguments, indent=None) if called else f"gave: {event.text}"
            self._say(one_line(f"[{event.name} {detail[:_SHOWN_CHARACTERS]}]"))
        elif event.inner and event.inner.kind in ("tool_call", "tool_result", "subagent"):
            self._show(replace(event.inner, name=f"{event.name} > {event.inner.name}"))
        elif event.reply:
            for pending in event.reply.pending:
                self._say(describe(pending))
            self._say(status_line(event.reply))

    def _pin(self, text: str) -> None:
        self._say(f"Pinned at entry {self._session.pin(text)}.")

    def _fold(self, _: str) -> None:
        fold = self._session.fold(model=self._summarizer)
        self._say(f"Folded at entry {fold.seq}:\n{fold.text}" if fold else "Nothing to fold yet.")

    def _undo(self, _: str) -> None:
        if not self._session.folds():
            raise InputError("There is no fold to undo. To take back a turn, use /fork ID ENTRY.")
        self._session.undo_fold()
        self._say("The last fold is undone.")

    def _fork(self, rest: str) -> None:
        id, _, at = rest.partition(" ")
        if not id or (at and not (at.isdecimal() and len(at) < 19)):
            raise InputError("Use /fork ID, or /fork ID ENTRY with an entry's number.")
        self._session = self._session.fork(id, at=int(at) if at else None)
        self._say(f"Now in the fork {id}.")
        self._offer_resume()

    def _approve(self, call: str) -> None:
        self._session.approve(call)
        self._answer(None)

    def _deny(self, rest: str) -> None:
        call, _, reason = rest.partition(" ")
        self._session.deny(call, reason=reason or None)
        self._answer(None)

    def _settle(self, rest: str) -> None:
        call, _, result = rest.partition(" ")
        if not result:
            raise InputError("Use /settle CALL RESULT, or /rerun CALL.")
        self._session.settle(call, result=result)
        self._answer(None)

    def _rerun(self, call: str) -> None:
        self._session.settle(call, rerun=True)
        self._answer(None)

    def _say(self, text: str) -> None:
        self._end_line()
        if self._as_json:
            print_json({"kind": "notice", "text": text}, indent=None)
        else:
            print(printable(text), flush=True)

    def _end_line(self) -> None:
        if self._mid_line:
            print()
        self._mid_line = False


def status_line(reply: Reply) -> str:
    usage = reply.usage
    facts = [
        f"{counted(usage.input, 'token')} in, {usage.output:,} out",
        f"{cached_share(usage)} cached",
        "cost unknown" if reply.cost is None else f"${reply.cost:.4f}",
    ]
    if reply.stop != "finished":
        facts.append(reply.stop.replace("_", " "))
    return f"[{' | '.join(facts)}]"
