"""Makes model calls from plain tests, through either runtime."""

import asyncio

from threadkeep._models.runtime import AsyncRuntime, SyncRuntime, run_sync
from threadkeep._providers.parts import Message, Text
from threadkeep._providers.registry import format_named

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
NAMES = [
    "anthropic:claude-opus-5",
    "bedrock:us.anthropic.claude-opus-5-v1:0",
    "converse:us.anthropic.claude-opus-5-v1:0",
    "openai:gpt-5.6",
    "openai-chat:gpt-5.6",
]


class Driver:
    def __init__(self, mode="sync"):
        self.rt = SyncRuntime() if mode == "sync" else AsyncRuntime(asyncio.to_thread)
        self.run = run_sync if mode == "sync" else asyncio.run

    def complete(self, model, request=None, **options):
        return self.run(self.rt.complete(model, request or asking(model), **options))

    def stream(self, model, request=None):
        async def gather():
            return [event async for event in self.rt.stream(model, request or asking(model))]

        return self.run(gather())


def asking(model, text="안녕? What is the weather?"):
    format = format_named(model.format)
    system = [Message("system", [Text("Be brief.")])]
    return format.request(system, None, format.write(Message("user", [Text(text)])))
