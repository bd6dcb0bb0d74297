"""`threadkeep chat`."""

from typing import Annotated

import typer

from threadkeep._agent.agent import Agent
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import open
from threadkeep._cli.commands.chat import Chat
from threadkeep._cli.common import (
    DEFAULT_STORE,
    AsJson,
    StoreUrl,
    load_object,
)
from threadkeep._cli.options import Budget, Private, name_option, or_any
from threadkeep._context.inputs import last_inputs
from threadkeep._context.policy import Policy
from threadkeep._errors import InputError
from threadkeep._log.tool_runs import open_runs
from threadkeep._models.model import Model, to_model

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
    """It keeps what it can of the last request's inputs, so that the cached prefix holds."""
    if session._log.read(open_runs):
        raise InputError(
            f"{session.id!r} has unfinished tool calls. Give its own agent with --agent."
        )
    last = session._log.read(last_inputs)
    if system is None and last and (record := last.system_record()):
        system = record.message.text
    if budget is None and last and last.model == model.id:
        budget = last.budget
    return Agent(model, system=system or None, policy=Policy(budget=budget))
