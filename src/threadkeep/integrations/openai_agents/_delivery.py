"""One delivery of a RunState: its decisions are claimed in one commit, before anything runs.

A function call of the session is claimed in the log's record of tool runs. The log holds no run
for a shell, patch or hosted MCP call, nor for one inside an agent that runs as a tool, so every
decision also leaves a receipt in the session's state.
"""

from collections.abc import Callable, Collection, MutableMapping, Sequence
from typing import Any, NamedTuple

from agents import RunContextWrapper, RunHooks, RunState, ToolApprovalItem, UserError

from threadkeep import ConflictError
from threadkeep.integrations.adapter import CallStatus, GuardedCall, SessionLink
from threadkeep.integrations.adapter.messages import fingerprint
from threadkeep.integrations.openai_agents._internals import verdict_on

_RECEIPT = "openai-agents:decided:"  # + a digest of the call. It holds the entry of the reply.


class _Decision(NamedTuple):
    receipt: str
    call: GuardedCall  # in the session, which for a nested call is the one to its agent
    runs: bool  # that very call is to run
    is_denial: bool = False  # of that very call


class Delivery:
    """The decisions of one resumed RunState. `claim` and `release` block."""

    def __init__(self, link: SessionLink, state: RunState[Any, Any]) -> None:
        self._link = link
        self._waiting = state.get_interruptions()
        decided = [(item, _decision(link, state, item)) for item in self._waiting]
        self._decisions = [decision for _, decision in decided if decision]
        self._tool_names = {item.tool_name for item, decision in decided if decision}
        self._unstarted: set[str] = set()
        self._receipts: list[str] = []
        self.is_resuming = bool(self._waiting)  # until the model is next called
        self.has_acted = False

    def claim(self) -> None:
        """Raises, and claims nothing, if any of the state's decisions has been acted on."""
        self._claim(self._decisions)

    def release(self, answered: Collection[str] | None = None) -> None:
        """Give up the calls that never began: those that are being `answered`, or at last all."""
        for id in [id for id in self._unstarted if answered is None or id in answered]:
            self._link.guard(id).pause()
            self._unstarted.discard(id)
        self.has_acted |= bool(answered)
        while self._receipts and answered is None and not self.has_acted:
            self._link.session.state.pop(self._receipts.pop(), None)

    def watching(self, hooks: RunHooks[Any] | None) -> RunHooks[Any]:
        """Hooks that follow the claimed calls, and pass every event on to `hooks`."""
        given = RunHooks[Any]() if hooks is None else hooks

        async def on_llm_start(*event: Any) -> None:
            self.is_resuming, self.has_acted = False, True
            await given.on_llm_start(*event)

        async def on_tool_start(context: RunContextWrapper[Any], agent: Any, tool: Any) -> None:
            call = call_of(self._link, context)
            if self.is_resuming and (decision := self._unforeseen(call, agent, tool)):
                await self._link.offload(lambda: self._claim([decision]))
            self.has_acted = True
            self._unstarted.discard(call.id if call else "")
            await given.on_tool_start(context, agent, tool)

        async def on_tool_end(context: Any, agent: Any, tool: Any, result: Any) -> None:
            if self.is_resuming and (call := call_of(self._link, context)):
                await self._link.offload(call.finish)
            await given.on_tool_end(context, agent, tool, result)

        watching = RunHooks[Any]()
        vars(watching).update({n: getattr(given, n) for n in dir(watching) if n.startswith("on_")})
        vars(watching).update({f.__name__: f for f in (on_llm_start, on_tool_start, on_tool_end)})
        return watching

    def _unforeseen(self, call: GuardedCall | None, agent: Any, tool: Any) -> _Decision | None:
        """Stand in for the decision on a call that resumes with none, such as a computer's."""
        if call:
            if any(one.runs and one.call.id == call.id for one in self._decisions):
                return None
            return _Decision(_receipt(agent.name, tool.name, call), call, True)
        if tool.name in self._tool_names:
            return None
        # The runner does not name the call, so the receipt is for this tool in this step.
        self._tool_names.add(tool.name)
        step = self._link.guard(self._waiting[0].call_id or "")
        return _Decision(_receipt(agent.name, tool.name, step), step, False)

    def _claim(self, decisions: Sequence[_Decision]) -> None:
        def sign(
            state: MutableMapping[str, Any], status_of: Callable[[GuardedCall], CallStatus | None]
        ) -> bool:
            signed.clear()
            for receipt, call, runs, is_denial in decisions:
                found = status_of(call)
                reply = found.reply if found else 0
                if found and found.answered:
                    return False
                # The log's own record decides, since a person may have let the call run once more.
                is_logged = found and found.call and (runs or (is_denial and found.is_open))
                if receipt not in state:
                    signed.append(receipt)
                elif not is_logged:
                    earlier = state[receipt]
                    if earlier == reply or not (earlier and reply):  # or a model has reused an id
                        return False
                state[receipt] = reply
            return True

        signed: list[str] = []
        calls = [decision.call for decision in decisions if decision.runs]
        if decisions and self._link.start_all(calls, sign):
            raise refusal()
        self._unstarted.update(call.id for call in calls)
        self._receipts += signed


def refusal() -> UserError:
    """The runner's own kind of error, as it raises for a hook's."""
    error = UserError(
        "This state decides a call that has already begun or been answered, so none of its calls "
        "was run. Resume a newer state, or go on with a new run. session.pending() lists any "
        "function call with no known outcome."
    )
    error.__cause__ = ConflictError(error.message)
    return error


def call_of(link: SessionLink, context: RunContextWrapper[Any]) -> GuardedCall | None:
    """The call that a tool hook is about. Only function and custom tools' calls are named."""
    call_id = getattr(context, "tool_call_id", None)
    return (
        link.guard(call_id, getattr(context, "tool_arguments", None) or None) if call_id else None
    )


def _decision(
    link: SessionLink, state: RunState[Any, Any], item: ToolApprovalItem
) -> _Decision | None:
    if (verdict := verdict_on(state, item)) is None:
        return None
    item, approved, within = verdict
    call = link.guard(item.call_id or "", item.arguments or None)
    receipt = _receipt(item.agent.name, item.tool_name or "", call)
    if within is not None:
        return _Decision(receipt, link.guard(within), False)
    return _Decision(receipt, call, approved, not approved)


def _receipt(agent: str, tool: str, call: GuardedCall) -> str:
    return _RECEIPT + fingerprint([agent, tool, call.id])
