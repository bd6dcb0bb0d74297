"""The simulated APIs. A new provider is one module beside this one, and one entry here."""

from threadkeep.testing._providers.anthropic import MessagesApi
from threadkeep.testing._providers.base import (
    SimulatedApi,
)
from threadkeep.testing._providers.bedrock import ConverseApi, InvokeModelApi
from threadkeep.testing._providers.gemini import GeminiApi
from threadkeep.testing._providers.openai_chat import ChatApi, EmbeddingsApi
from threadkeep.testing._providers.openai_responses import ResponsesApi

# A ScriptedModel takes the first that has its format.
APIS: list[type[SimulatedApi]] = [
    MessagesApi,
    InvokeModelApi,
    ConverseApi,
    ChatApi,
    EmbeddingsApi,
    ResponsesApi,
    GeminiApi,
]


def unrouted(path: str) -> type[SimulatedApi]:
    """The API whose form of error is given for a path that none serves."""
    return ConverseApi if path.startswith("/model/") else ChatApi
