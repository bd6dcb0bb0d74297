"""Short conversations that each try one path on a provider. Each returns what it saw, or raises."""

import os
from collections.abc import Callable

import msgspec

from threadkeep import (
    Agent,
    Model,
    ModelError,
    Policy,
    ProviderReduction,
    Reply,
    Session,
    ThreadkeepError,
    tool,
)
from threadkeep._models.model import provider_of
from threadkeep._models.runtime import SyncRuntime, run_sync
from threadkeep._models.structured import ask

_GREET = "Say hello in Korean, in one word."
_LOOK_UP = "Call parcel_status for parcel A1 and for parcel B2, then tell me both results."
_MOST_STEPS = 4


class NotOfferedError(ThreadkeepError):
    """This provider has no such feature."""


class _Sum(msgspec.Struct):
    total: int


def _parcel_status(parcel: str) -> str:
    """Where a parcel is."""
    return f"{parcel} is in Busan."


def _agent(model: Model, policy: Policy | None = None, *, approval: bool = False) -> Agent:
    tools = [tool(_parcel_status, name="parcel_status", approval=approval)]
    return Agent(model, system="Answer briefly.", tools=tools, policy=policy, max_steps=_MOST_STEPS)


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ModelError(otherwise)


def _answered(reply: Reply) -> Reply:
    _require(reply.stop == "finished", f"The reply ended as {reply.stop!r}.")
    _require(reply.text.strip(), "The reply was empty.")
    _require(reply.usage.input and reply.usage.output, "The reply reported no usage.")
    return reply


def _add_history(session: Session, turns: int) -> None:
    for turn in range(turns):
        said = f"My parcel PX-{4000 + turn} must reach Daegu by Friday. Please keep it dry. "
        session.append({"role": "user", "content": said * 3})
        session.append({"role": "assistant", "content": f"Noted for PX-{4000 + turn}."})


def _reply(model: Model, session: Session) -> str:
    usage = _answered(Agent(model).run(session, _GREET)).usage
    return f"{usage.input} tokens in, {usage.output} out"


def _stream(model: Model, session: Session) -> str:
    agent = Agent(model)
    *pieces, done = agent.stream(session, _GREET)
    assert done.reply is not None
    text = ""
    for piece in pieces:
        text = "" if piece.kind == "retry" else text + piece.text * (piece.kind == "text")
    _require(text == _answered(done.reply).text, "The pieces differ from the stored reply.")
    _answered(agent.run(session, _GREET))
    return "a streamed reply was stored and accepted back"


def _tools(model: Model, session: Session) -> str:
    agent, calls = _agent(model, approval=True), 0
    reply = list(agent.stream(session, _LOOK_UP))[-1].reply
    assert reply is not None
    _require(reply.pending, "The model called no tool.")
    for _ in range(2):  # a model may make its two calls one after the other
        for pending in reply.pending:
            session.approve(pending)
            calls += 1
        reply = agent.resume(session) if reply.pending else reply
    _answered(reply)
    return f"{calls} approved calls ran, and their results were accepted"


def _count(model: Model, session: Session) -> str:
    if not provider_of(model).count_arguments:
        raise NotOfferedError(f"{model.format} counts no tokens")
    _add_history(session, 3)
    session.append({"role": "user", "content": _GREET})
    context = session.context(model.format, model=model.id)
    counted = run_sync(SyncRuntime().count_tokens(model, context.request))
    _require(counted, "The provider gave no count, so only the estimate will be used.")
    return f"counted {counted} tokens, estimated {context.tokens}"


def _structure(model: Model, session: Session) -> str:
    answer = run_sync(ask(SyncRuntime(), model, system="Add up.", user="2 and 3", output=_Sum))
    return f"the answer fitted the schema: {answer.value.total}"


def _cache(model: Model, session: Session) -> str:
    # Longer than any model's shortest cached prefix, and unlike that of an earlier check.
    rules = " ".join(f"Shelf {number} holds parcels for one district." for number in range(600))
    agent = Agent(model, system=f"Depot {os.urandom(4).hex()}. {rules}")
    for _ in range(3):
        usage = _answered(agent.run(session, _GREET)).usage
        if usage.cache_read:
            return f"{usage.cache_read:,} of {usage.input:,} tokens were read from the cache"
    raise ModelError("Nothing was read from the cache in three turns. This model may have none.")


def _reduction(model: Model, session: Session) -> str:
    _add_history(session, 30)
    session.pin("Never reroute a parcel without asking.")
    _answered(_agent(model).run(session, _LOOK_UP))
    _answered(_agent(model, Policy(budget=1500)).run(session, _GREET))
    _require(session.context(preview=True).explain().left_out, "Nothing was left out.")
    return "a trimmed history with a pin and tool results was accepted"


def _summary(model: Model, session: Session) -> str:
    _add_history(session, 5)
    fold = session.fold(model=model)
    assert fold is not None
    _answered(Agent(model).run(session, _GREET))
    return f"{len(fold.claims)} claims passed their checks, {len(fold.rejected)} failed"


def _editing(model: Model, session: Session) -> str:
    if not provider_of(model).format.edits_context:
        raise NotOfferedError("only Anthropic edits context")
    policy = Policy(provider=ProviderReduction(clear_tool_uses_at=20_000))
    _answered(_agent(model, policy).run(session, _LOOK_UP))
    return "the setting was accepted; its trigger was not reached"


def _require_compaction(model: Model) -> None:
    if not provider_of(model).format.compacts:
        raise NotOfferedError(f"{model.format} has no compaction")


def _threshold(model: Model, session: Session) -> str:
    _require_compaction(model)
    policy = Policy(budget=60_000, provider=ProviderReduction(compact_at=50_000))
    _answered(Agent(model, policy=policy).run(session, _GREET))
    return "the setting was accepted; its trigger was not reached"


def _compaction(model: Model, session: Session) -> str:
    _require_compaction(model)
    agent = Agent(model)
    _add_history(session, 5)
    _answered(agent.run(session, _GREET))
    session.compact(model)
    _answered(agent.run(session, _GREET))
    return "the provider compacted on demand, and accepted its block back"


PROBES: dict[str, Callable[[Model, Session], str]] = {
    "reply": _reply,
    "stream": _stream,
    "tools": _tools,
    "count": _count,
    "structure": _structure,
    "cache": _cache,
    "reduction": _reduction,
    "summary": _summary,
    "editing": _editing,
    "threshold": _threshold,
    "compaction": _compaction,
}
