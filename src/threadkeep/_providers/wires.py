"""The protocols that the gateway speaks. A provider joins with a `Wire`, and a line here."""

from threadkeep._providers.anthropic.wire import MessagesWire
from threadkeep._providers.gemini.wire import GeminiWire
from threadkeep._providers.openai_chat.wire import ChatWire
from threadkeep._providers.openai_responses.wire import ResponsesWire
from threadkeep._providers.wire import Wire

WIRES: tuple[Wire, ...] = (ChatWire(), ResponsesWire(), MessagesWire(), GeminiWire())
"""The first is the one whose form of error a client of no known protocol gets."""

DEFAULT_UPSTREAMS = dict(wire.upstream for wire in WIRES)
