"""An adapter for a toy framework, written as an outsider would: with public names only.

The framework's model is a function from a Chat Completions request to an assistant's message.
"""

from threadkeep.integrations.adapter import SessionLink
from threadkeep.integrations.adapter.messages import (
    Result,
    Text,
    Tool,
    to_record,
    user_record,
)

FORMAT = "openai-chat"


class ToyAgent:
    def __init__(self, session, model, tools):
        self.link = SessionLink(session, "toy")
        self.model = model
        self.tools = {tool.__name__: tool for tool in tools}

    def run(self, prompt=None):
        """Go on from wherever the history ends."""
        writer = self.link.writer(self.link.history()[1])
        if prompt:
            writer.save([user_record([Text(prompt)], FORMAT)])
        while True:
            last = self.link.history()[0][-1].record.message
            if last.role != "assistant":
                writer.save([to_record(self.model(self._request()), FORMAT)])
            elif last.calls:
                writer.save([user_record([*map(self._answer, last.calls)], FORMAT)])
            else:
                return last.text

    def _request(self):
        tools = [Tool(name, tool.__doc__, {"type": "object"}) for name, tool in self.tools.items()]
        return self.link.request(FORMAT, "Be brief.", tools, None).context.request

    def _answer(self, call):
        guarded = self.link.guard(call.id, call.arguments)
        if skip := guarded.start():
            return Result(call.id, [Text(skip.text)])
        output = self.tools[call.name](**call.input)
        guarded.finish(output)
        return Result(call.id, [Text(output)])
