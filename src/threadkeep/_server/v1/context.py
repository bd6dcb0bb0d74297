"""Requests built from a session, its summaries, and what it cost."""

from dataclasses import dataclass, field, fields
from typing import Any

from threadkeep import Explanation, Fold, InputError, Policy, ProviderReduction, Spending
from threadkeep._plain import Json
from threadkeep._providers.registry import FormatName
from threadkeep._server.http.encoding import PLAIN
from threadkeep._server.http.routing import Arguments, Listed, Router, SessionRef, Written
from threadkeep._server.service import Calling

router = Router("/v1/sessions/{session}", "context")


class ContextOrder(Arguments):
    format: FormatName | None = None
    system: str | list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | dict[str, Any] | None = None
    model: str | None = None
    policy: dict[str, Any] | None = None
    at: int | None = None
    preview: bool = False
    explain: bool = False


class FoldOrder(Arguments):
    keep_turns: int = 2
    sections: list[str] | None = None


@dataclass(frozen=True, slots=True)
class Built:
    """Send `request` to the provider, beside the model and the output limit."""

    request: dict[str, Any] = field(metadata=PLAIN)
    tokens: int
    head: int
    id: str
    explanation: Explanation | None


@dataclass(frozen=True, slots=True)
class Original:
    text: str


@router.post("/context")
def context(call: Calling, session: SessionRef, body: ContextOrder | None = None) -> Built:
    """Build the next request: valid for the provider and within budget, or else a 422.

    `policy` holds the fields of Policy. With no format, the last request's inputs are used.
    """
    found, body = call.find(session), body or ContextOrder()
    if body.at is None and not body.preview:
        call.require_editor("build a request that is not a `preview`")
    call.require_readable_requests(found)
    policy = None if body.policy is None else _read_policy(body.policy)
    if policy:
        call.require_readable(policy.scopes, policy.recall_tool_output)
    built = found.session.context(**body.given("policy", "explain"), policy=policy)
    return Built(
        built.request, built.tokens, built.head, built.id, built.explain() if body.explain else None
    )


@router.get("/originals/{handle}")
def read(
    call: Calling, session: SessionRef, handle: str, offset: int = 0, limit: int | None = None
) -> Original:
    """The original of a tool result or input that a request shortened, or a page of it."""
    return Original(call.session(session).read(handle, offset=offset, limit=limit))


@router.get("/usage")
def usage(call: Calling, session: SessionRef) -> Spending:
    """Tokens and cost of every model call, summaries included."""
    return call.session(session).usage()


@router.post("/folds")
def fold(call: Calling, session: SessionRef, body: FoldOrder | None = None) -> Fold | None:
    """Summarise all but the last turns, with the server's model. Null if there is nothing new."""
    return call.editable(session).fold(**(body or FoldOrder()).given())


@router.get("/folds")
def folds(call: Calling, session: SessionRef) -> Listed[Fold]:
    """The folds that were not undone, oldest first."""
    return Listed(call.session(session).folds())


@router.delete("/folds/{seq}")
def undo_fold(call: Calling, session: SessionRef, seq: int) -> Written:
    """Undo a fold and all after it."""
    return Written(call.editable(session).undo_fold(seq=seq))


def _read_policy(given: Json) -> Policy:
    if isinstance(provider := given.get("provider"), dict):
        given = {**given, "provider": ProviderReduction(**_known(provider, ProviderReduction))}
    return Policy(**_known(given, Policy))


def _known(given: Json, kind: type[Policy | ProviderReduction]) -> Json:
    names = [one.name for one in fields(kind) if one.name != "count_tokens"]
    for name in given.keys() - names:
        raise InputError(f"{kind.__name__} has no {name!r:.40}. It takes {', '.join(names)}.")
    return given
