"""One chat under each framework, with its real provider client. Imports wait until needed."""

import asyncio
import os

SYSTEM = "You are an airline's assistant. " * 80
MODELS = {
    "anthropic": "claude-opus-5-5",
    "converse": "us.anthropic.claude-opus-5-5-v1:0",
    "openai-responses": "gpt-5.6",
    "openai-chat": "gpt-4.1",
}
FRAMEWORKS = ["strands", "openai-agents", "pydantic-ai"]
MAIN = [
    ("strands", "converse"),
    ("openai-agents", "openai-responses"),
    ("pydantic-ai", "anthropic"),
]
ALL = [
    (framework, format)
    for framework in FRAMEWORKS
    for format in MODELS
    if framework != "openai-agents" or format.startswith("openai")
]


def strands_model(format):
    if format == "anthropic":
        from strands.models.anthropic import AnthropicModel

        return AnthropicModel(model_id=MODELS[format], max_tokens=1000)
    if format == "converse":
        from strands.models.bedrock import BedrockModel

        return BedrockModel(model_id=MODELS[format], endpoint_url=os.environ["ANTHROPIC_BASE_URL"])
    from strands.models.openai import OpenAIModel
    from strands.models.openai_responses import OpenAIResponsesModel

    return (OpenAIModel if format == "openai-chat" else OpenAIResponsesModel)(
        model_id=MODELS[format]
    )


def agents_model(format):
    from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
    from openai import AsyncOpenAI

    kind = OpenAIChatCompletionsModel if format == "openai-chat" else OpenAIResponsesModel
    return kind(MODELS[format], AsyncOpenAI())


def pydantic_model(format):
    from pydantic_ai.models import infer_model

    return infer_model(f"{'bedrock' if format == 'converse' else format}:{MODELS[format]}")


class Chat:
    """`await chat.say(text)` runs one turn. `keep` is the adapter, and `agent` the framework's."""

    def __init__(self, framework, format, session, tools=(), *, memory=False, made=(), **more):
        """`made` are tools of the framework's own type."""
        self.framework = framework
        options = {"policy": more.pop("policy", None), "model": more.pop("profile", None)}
        if framework == "strands":
            import strands

            from threadkeep.integrations.strands import ThreadkeepSessionManager

            self.keep = keep = ThreadkeepSessionManager(session, **options)
            self.agent = strands.Agent(
                model=strands_model(format),
                system_prompt=SYSTEM,
                tools=[*map(strands.tool, tools), *(keep.tools() if memory else made)],
                session_manager=keep,
                callback_handler=None,
                **more,
            )
        elif framework == "openai-agents":
            import agents

            from threadkeep.integrations.openai_agents import ThreadkeepSession

            self.keep = keep = ThreadkeepSession(session, **options)
            self.agent = agents.Agent(
                "assistant",
                model=agents_model(format),
                instructions=SYSTEM,
                tools=[*map(agents.function_tool, tools), *(keep.tools() if memory else made)],
                **more,
            )
        else:
            import pydantic_ai

            from threadkeep.integrations.pydantic_ai import ThreadkeepCapability

            self.keep = keep = ThreadkeepCapability(session, **options)
            self.agent = pydantic_ai.Agent(
                pydantic_model(format),
                instructions=SYSTEM,
                tools=[*tools, *(keep.tools() if memory else made)],
                capabilities=[keep, *more.pop("capabilities", ())],
                **more,
            )

    async def say(self, text, *, stream=False):
        if self.framework == "strands":  # always streams
            return str(await self.agent.invoke_async(text)).strip()
        if self.framework == "pydantic-ai":
            if not stream:
                return (await self.agent.run(text)).output
            async with self.agent.run_stream(text) as result:
                return await result.get_output()
        from agents import Runner

        if not stream:
            return (await Runner.run(self.agent, text, **self.keep.run_options())).final_output
        result = Runner.run_streamed(self.agent, text, **self.keep.run_options())
        async for _ in result.stream_events():
            pass
        return result.final_output

    def run(self, *texts, **options):
        async def all_turns():
            return [await self.say(text, **options) for text in texts]

        return asyncio.run(all_turns())


def look_up(code: str) -> str:
    """Look a booking up."""
    return f"Booking {code} is confirmed."


def said(session):
    return [(e.role, e.text) for e in session.entries() if e.kind == "message"]


def causes(error):
    """Frameworks wrap the errors of their hooks."""
    while error is not None:
        yield type(error)
        error = error.__cause__
