"""What the agent's tests share."""

import asyncio
import json

import threadkeep as tk
from threadkeep._providers.registry import format_named
from threadkeep._threads import Executor
from threadkeep.testing import Reply, ScriptedModel, ToolCall

CLAUDE = "anthropic:claude-opus-5"


def calling(name, /, **arguments):
    return Reply(calls=[ToolCall(name, arguments)])


def scripted(script, *tools, name=CLAUDE, **options):
    return tk.Agent(ScriptedModel(script, name=name), tools=tools, **options)


def messages_of(request):
    format = format_named(request.format)
    return [format.read(item) for item in request.body[format.messages_key]]


def results_of(request):
    return [result for message in messages_of(request) for result in message.results]


def told(agent):
    """The tool results in the last request."""
    return [result.text for result in results_of(agent.model.requests[-1])]


def sent(agent):
    return json.dumps(agent.model.requests[-1].body, ensure_ascii=False)


def awaiting(session, work):
    """Run `work` on the session's async twin."""
    executor = Executor()
    try:
        return asyncio.run(work(tk.AsyncSession(session, executor)))
    finally:
        executor.close()


def drive(way, agent, session, message=None):
    """The reply, by one of the four ways to run an agent."""

    async def streamed(twin):
        return [event async for event in agent.stream(twin, message)][-1].reply

    def whole(either):
        return agent.resume(either) if message is None else agent.run(either, message)

    match way:
        case "run":
            return whole(session)
        case "stream":
            return list(agent.stream(session, message))[-1].reply
    return awaiting(session, whole if way == "async run" else streamed)


class Bank:
    """Tools that record their side effects."""

    def __init__(self):
        self.done = []

        def mail(to: str):
            self.done.append(("mail", to))
            return "sent"

        @tk.tool(approval=True)
        def refund(amount: int):
            self.done.append(("refund", amount))
            return f"refunded {amount}"

        @tk.tool(approval=True)
        def delete(account: str):
            self.done.append(("delete", account))

        self.tools = [mail, refund, delete]


class Crash(BaseException):
    """Ends a run in the middle of a tool, leaving what a killed process would."""
