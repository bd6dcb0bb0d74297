"""Aids for testing an agent without a provider. Importing this loads no SDK and no pytest."""

from ._model import ScriptedModel
from ._script import Fault, Received, Reply, ToolCall
from ._server import LoopbackServer

__all__ = ["Fault", "LoopbackServer", "Received", "Reply", "ScriptedModel", "ToolCall"]
