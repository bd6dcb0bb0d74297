"""Anthropic's memory tool, as its SDK's tool runner takes it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from threadkeep._errors import InputError, NotFoundError, missing_extra

Command = Mapping[str, Any]


def sync_tool(run: Callable[[Command], str]) -> Any:
    tools, refusal = _sdk()

    def execute(self: Any, command: Any) -> str:
        try:
            return run(_plain(command))
        except (InputError, NotFoundError) as error:
            raise refusal(str(error)) from error

    return _subclass(tools.BetaAbstractMemoryTool, execute)


def async_tool(run: Callable[[Command], Awaitable[str]]) -> Any:
    tools, refusal = _sdk()

    async def execute(self: Any, command: Any) -> str:
        try:
            return await run(_plain(command))
        except (InputError, NotFoundError) as error:
            raise refusal(str(error)) from error

    return _subclass(tools.BetaAsyncAbstractMemoryTool, execute)


def _subclass(base: Any, execute: Callable[..., Any]) -> Any:
    """A command names itself, so one method serves for all."""
    methods = dict.fromkeys(["call", "execute", *base.__abstractmethods__], execute)
    return type("ThreadkeepMemoryTool", (base,), methods)()


def _plain(command: Any) -> Any:
    return command.to_dict() if hasattr(command, "to_dict") else command


def _sdk() -> tuple[Any, type[Exception]]:
    try:
        from anthropic.lib import tools
    except ImportError as error:
        raise missing_extra("anthropic", "Anthropic's memory tool") from error
    return tools, tools.ToolError
