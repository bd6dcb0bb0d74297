"""The toy's messages, such as {"who": "me", "pieces": [{"say": "Hello"}]}, and its streams."""

from threadkeep._providers.base import Format
from threadkeep._providers.fields import each, member
from threadkeep._providers.parts import Call, Message, Outcome, Result, Text, Tool, Usage
from threadkeep._providers.profile import when
from threadkeep._providers.stream import Assembler, Delta, extend

ROLES = {"me": "user", "bot": "assistant", "boss": "system"}
WHO = {role: who for who, role in ROLES.items()}


class ToyAssembler(Assembler):
    event_keys = frozenset(("begin", "more", "end"))

    @staticmethod
    def opens(field):
        return bool(field("begin"))

    def _add(self, event):
        if "more" in event:
            yield Delta("text", extend(self._response, "say", event["more"]))
        self.finished = "end" in event

    def partial(self):
        return {"reply": {"who": "bot", "pieces": [self._response]}}

    def whole(self):
        return {**self.partial(), "spent": [0, 0]}


class Toy(Format):
    name = code = "toy"
    messages_key = "talk"
    assembler = ToyAssembler
    profile = (when(lambda name: "tiny" in name, max_output=99),)
    read_blocks = ()
    system_messages = "never"

    def claims(self, item):
        return "who" in item

    def keys_read(self, item):
        return "who", "pieces"

    def is_response(self, value):
        return "reply" in value

    def items_of(self, response):
        return [response["reply"]]

    def outcome(self, response, message):
        if "spent" not in response:
            return Outcome(None)
        return Outcome("wants_tools" if message.calls else "finished", Usage(*response["spent"]))

    def read(self, item):
        return Message(ROLES[member(item, "who", str)], each(item, "pieces", _read), raw=item)

    def write(self, message):
        return [{"who": WHO[message.role], "pieces": [_write(part) for part in message.parts]}]

    def accepts(self, media):
        return False

    def read_tool(self, tool):
        return Tool(tool["can"], None, tool["takes"]) if "can" in tool else None

    def write_tool(self, tool):
        return {"can": tool.name, "takes": tool.schema}

    def request(self, system, tools, messages):
        return {"orders": [m.text for m in system], "skills": tools or [], "talk": messages}


def _read(piece):
    if "do" in piece:
        return Call(piece["ticket"], piece["do"], piece["with"], piece)
    if "got" in piece:
        return Result(piece["ticket"], [Text(piece["got"])], raw=piece)
    return Text(member(piece, "say", str), piece)


def _write(part):
    if isinstance(part, Call):
        return {"do": part.name, "with": part.input, "ticket": part.id}
    if isinstance(part, Result):
        return {"got": part.text, "ticket": part.id}
    return {"say": part.text}
