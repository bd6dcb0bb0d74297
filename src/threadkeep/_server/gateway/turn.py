"""The storage side of one call to the gateway: log what is new, build the request, log the reply.

Everything here blocks, and runs on a thread.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import cast

import msgspec

from threadkeep import BudgetError, Context, InputError, NotFoundError, Policy, Store
from threadkeep._agent.tools.builtin import READ_BACK, read_back_tool, read_page
from threadkeep._agent.tools.functions import PreparedTool
from threadkeep._api.internals import builder_of, log_of
from threadkeep._api.sessions.requests import SHARE_AFTER_OVERFLOW
from threadkeep._context.explain import facts_of
from threadkeep._context.inputs import RequestSpec, gather, listed_tools
from threadkeep._context.render.previews import ATTACHMENTS
from threadkeep._messages.convert import convert_tools
from threadkeep._messages.record import to_records
from threadkeep._models.profile import to_profile, window_of
from threadkeep._plain import Json, Refusal
from threadkeep._providers.parts import Call, Message, Result, Text, Tool, open_ids
from threadkeep._providers.registry import FormatName
from threadkeep._providers.wire import Prompt, Wire
from threadkeep._server import logger
from threadkeep._server.gateway.bookmarks import MOST_AT_ONCE, Update, quiet_until
from threadkeep._server.gateway.history import (
    RecentHistories,
    Step,
    Traits,
    digest,
    echoes_of,
    under_system,
)
from threadkeep._server.gateway.stored import StoredResponses
from threadkeep._server.gateway.thread import Client, Finder, records_of

MOST_READS = 8
"""Calls to the model, for one request, that may read shortened results."""
_NO_MORE = "[No more can be read now. Answer with what you have.]"
_AS_GIVEN = Policy(budget=10**9, recall=0, compact_json=False, cache="off")
_LEADING = "threadkeep.gateway.leading"
_recent = RecentHistories()


class Turn:
    """One request of a client, and the calls to the model that answer it.

    Making one logs the new messages. It raises Refusal or InputError, and writes nothing, if the
    request cannot be read.
    """

    def __init__(
        self,
        store: Store,
        client: Client,
        wire: Wire,
        body: Json,
        prompt: Prompt,
        policy: Policy,
        record_only: bool,
    ) -> None:
        self.wire, self._body, self.prompt = wire, body, prompt
        self._policy = policy
        if prompt.cache and policy.cache != "off":
            self._policy = replace(policy, cache=prompt.cache)
        self._profile = to_profile(prompt.model or None)
        # One budget serves every model, and may be more than this one takes.
        if policy.budget and policy.budget > (window_of(self._profile) or policy.budget):
            self._policy = replace(self._policy, budget=None)
        self._record_only = record_only
        self._stored = StoredResponses(store, client)
        self._system = digest(prompt.system)[:4]
        self._answers: str | None = None
        self.responses: list[Json] = []
        self.hidden: str | None = None
        """The name of the tool that the gateway answers itself, while it is offered."""
        self.tokens: tuple[int, int] | None = None
        """When only recording, the size of the client's request and of the one we would send."""

        previous = self._stored.find(prompt.previous) if prompt.previous else None
        # What is held only by the provider is in no session, so the log cannot stand in for it.
        self._is_whole = prompt.rebuilds and not (prompt.previous and previous is None)
        start = digest(previous.log, prompt.previous) if previous else self._scope(client)
        steps = _recent.steps_of(wire, prompt.history, start)
        self._prefill = steps.pop().logged(wire) if steps and steps[-1].is_reply else []
        if not steps and previous is None:
            raise Refusal("has no message from the user.")
        self.thread, new = Finder(store, client, wire, self._system).find(steps, start, previous)
        self._asked = steps[-1].digest if steps else start
        if new:
            self.thread.append(new, partial(self._after_asking, steps, len(new)))
        self._asked_at = self.thread.seq
        self._indexed = (self.thread.session.id, self.thread.reads_back) if new else None
        if wire.stores_responses:
            self._carry_leading(goes_on=previous is not None)

    def _scope(self, client: Client) -> bytes:
        whose = client.upstream, client.credential, client.user, client.app, client.private
        elsewhere = None if self._is_whole else (self.prompt.previous,)
        return digest(whose, client.session, self.wire.format.name, elsewhere)

    def _after_asking(self, steps: list[Step], added: int, last: int) -> Update:
        """A bookmark for each of the last steps that were added, which end at entry `last`."""
        marks, seq = {}, last
        for step in reversed(steps[-MOST_AT_ONCE:]):
            if seq > last - added:
                marks[step.digest] = self.thread.place(step.digest, step.traits, seq)
            seq -= len(step.logged(self.wire))
        marks[under_system(self._asked, self._system)] = marks[self._asked]
        return Update(marks, [marks[self._asked]], self._system)

    def _carry_leading(self, *, goes_on: bool) -> None:
        """A stored response's system messages hold for the responses that go on from it."""
        prompt, thread = self.prompt, self.thread
        kept = thread.session.state.snapshot(at=thread.seq).get(_LEADING, [])
        if goes_on and kept:
            texts = [str(prompt.system or ""), *(self.wire.format.read(one).text for one in kept)]
            prompt.leading, prompt.system = kept, "\n\n".join(filter(None, texts))
        while prompt.leading != kept:
            thread.session.state[_LEADING] = prompt.leading
            head = quiet_until(thread.session, thread.seq)
            if head and thread.session.state.snapshot(at=head)[_LEADING] == prompt.leading:
                thread.seq = head
                return
            thread.fork()

    def first_request(self) -> Json | None:
        """The body to send, or None for the client's own bytes."""
        try:
            if self._record_only or not self._is_whole:
                self._note_inputs()
                return None
            body = self.request()
            if self.prompt.previous or not self.wire.needs_provider(self.prompt, body):
                return body
            self.hidden = self._answers = None
            return None
        except InputError:
            if self.prompt.previous:  # the upstream may not know it
                raise
            logger.warning("A request that could not be rebuilt was sent as it was given.")
            return None
        finally:
            if self._indexed != (self.thread.session.id, self.thread.reads_back):
                self.thread.bookmarks.save(self.thread.session, self._waiting(self.thread.seq))

    def _note_inputs(self) -> None:
        """Log the system prompt and the tools, and work out what our own request would take."""
        with suppress(InputError, BudgetError):
            given = self._build(_AS_GIVEN).tokens
            if self._record_only and self._is_whole:
                prompt = self.prompt
                ours = self.thread.session.context(
                    cast(FormatName, self.wire.format.name),
                    system=prompt.system,
                    tools=prompt.tools or None,
                    model=prompt.model or None,
                    policy=self._policy,
                    preview=True,
                )
                self.tokens = given, ours.tokens

    def request(self, *, overflowed: bool = False, thinking_refused: bool = False) -> Json:
        """Build the next call's body. After an overflow it is cut, whatever our own count says."""
        prompt, thread, policy = self.prompt, self.thread, self._policy
        self.hidden = self._tool_name() if thread.reads_back and prompt.takes_tool else None
        try:
            context = self._build(policy, overflowed, thinking_refused)
        except BudgetError:
            if policy.budget or overflowed:
                raise
            # A default of ours must not refuse what the model may well take.
            policy = replace(policy, budget=window_of(self._profile) or _AS_GIVEN.budget)
            context = self._build(policy, False, thinking_refused)
        if not thread.reads_back and prompt.takes_tool and self._has_handles(context):
            thread.reads_back, self.hidden = True, self._tool_name()
            try:
                context = self._build(policy)
            except BudgetError:  # no room for the tool
                thread.reads_back, self.hidden = False, None
        self._answers = context.id
        body = self.wire.write(self._body, prompt, context.request)
        if not self.responses:
            body[self.wire.format.messages_key] += self._prefill
        return body

    def _build(
        self, policy: Policy, overflowed: bool = False, thinking_refused: bool = False
    ) -> Context:
        prompt, thread, format = self.prompt, self.thread, self.wire.format
        tools = prompt.tools or []
        if self.hidden:
            tools = [*tools, format.write_tool(replace(_read_back(), name=self.hidden))]
        gathered = partial(gather, format, prompt.system, tools or None, self._profile, policy)
        try:
            inputs = gathered()
        except InputError:  # such as a tool's name that only this upstream takes
            inputs = gathered(any_tools=True)
        shrink_to = SHARE_AFTER_OVERFLOW if overflowed else None
        spec = RequestSpec(inputs, policy, self._profile, shrink_to, thinking_refused)
        while True:
            context = builder_of(thread.session).build(log_of(thread.session), spec)
            if context.head == thread.seq or quiet_until(thread.session, thread.seq, context.head):
                thread.seq = context.head
                return context
            thread.fork()  # another request's messages came in between

    def _has_handles(self, context: Context) -> bool:
        reduction = facts_of(context).reduction
        if any(short.position != ATTACHMENTS for short in reduction.shortened):
            return True
        return bool(self.prompt.tools) and "tk:" in (reduction.briefing or "")

    def _tool_name(self) -> str:
        format = self.wire.format
        tools = listed_tools(convert_tools(self.prompt.tools or [], format))
        taken = {found.name for tool in tools if (found := format.read_tool(tool))}
        return f"threadkeep_{READ_BACK}" if READ_BACK in taken else READ_BACK

    def finish(self, response: Json) -> Json | None:
        """Log a response. Gives the client's reply, or None if the model is to be called again."""
        [record] = to_records(response, self.wire.format)
        if not record.is_response:
            raise InputError("The upstream's answer is not a response.")
        if record.incomplete:
            self.keep_partial(response)
            return self._shown([*self.responses, response])
        calls = record.message.calls
        ours = [call for call in calls if call.name == self.hidden]
        records = [record]
        if ours or self._prefill:
            records = records_of([*self._logged(response), *self._results(ours)], self.wire.format)
        responses = [*self.responses, response]
        shown, update = None, partial(self._waiting)
        if not ours or len(ours) < len(calls) or self._asks_client(record.message):
            shown = self._shown(responses)
            said = self.wire.prefilled(self._prefill, shown) if self._prefill else [shown]
            echoes = echoes_of(self.wire, self._body, said, self._asked)
            update = partial(self._after_reply, *echoes, self.wire.stored_ids(shown))
        self.thread.append(records, update, self._answers)
        self.responses = responses
        return shown

    def _after_reply(
        self, digests: list[bytes], traits: Traits, ids: list[str], last: int
    ) -> Update:
        ends = [self.thread.place(one, traits, last) for one in digests]
        marks = self._stored.marks(ids, ends[0], self._is_whole)
        marks |= {end.digest: end for end in ends}
        marks[under_system(digests[0], self._system)] = ends[0]
        return Update(marks, ends, self._system)

    def _asks_client(self, reply: Message) -> bool:
        return self.wire.format.itemised and bool(open_ids(reply.parts))

    def keep_partial(self, response: Json) -> None:
        """Log a reply that broke off. It is withdrawn if the client then goes on without it."""
        records = records_of(self._logged(response), self.wire.format)
        records[-1].incomplete = True
        ids = self.wire.stored_ids(response)
        self.thread.append(records, partial(self._waiting, ids=ids), self._answers)

    def _logged(self, response: Json) -> list[Json]:
        is_prefilled = self._prefill and not self.responses
        return self.wire.prefilled(self._prefill, response) if is_prefilled else [response]

    def _shown(self, responses: list[Json]) -> Json:
        return self.wire.merged(responses, self.hidden) if self.hidden else responses[-1]

    def _results(self, calls: Sequence[Call]) -> list[Json]:
        results = [Result(one.id, [Text(self._read(one))], name=one.name) for one in calls]
        return self.wire.format.write(Message("user", results)) if results else []

    def _read(self, call: Call) -> str:
        if len(self.responses) >= MOST_READS:
            return _NO_MORE
        try:
            given = {key: value for key, value in call.input.items() if value is not None}
            asked = msgspec.convert(given, _Reading, strict=False)
            return read_page(self.thread.session, self._policy, *msgspec.structs.astuple(asked))
        except (ValueError, InputError, NotFoundError, msgspec.ValidationError) as error:
            return f"Error: {error}"

    def _waiting(self, last: int, ids: Sequence[str] = ()) -> Update:
        """The session's end while the request has no answer, from where a retry goes on."""
        end = self.thread.place(self._asked, ([], []), self._asked_at, last)
        return Update(self._stored.marks(ids, end, False), [end], self._system)


class _Reading(msgspec.Struct):
    handle: str
    offset: int = 0
    search: str = ""
    lines: str = ""


@cache
def _read_back() -> Tool:
    return PreparedTool(read_back_tool(Policy())).definition
