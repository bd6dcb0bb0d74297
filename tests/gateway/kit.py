"""A real gateway in front of the loopback provider, and each provider's SDK as a chat."""

import base64
import contextlib
import io
import json
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from types import SimpleNamespace

import anthropic
import httpx
import openai
from google import genai
from google.genai import types
from PIL import Image

import threadkeep as tk
from tests.waiting import until
from threadkeep._server.app import create_app, listen, make_server, url_of
from threadkeep._server.settings import Settings
from threadkeep.testing import LoopbackServer, ToolCall

KEY = "sk-the-providers-key-0123456789"
TOKEN = "the-service-token-of-these-tests"
CHAT = "/up/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
_picture = io.BytesIO()
Image.new("RGB", (8, 8), "red").save(_picture, "PNG")
PNG = base64.b64encode(_picture.getvalue()).decode()


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def reading(request):
    """The call with which a model reads the first shortened result of a request."""
    handle = re.search(r"tk:\d+\.\d+", json.dumps({**request.body, "tools": None}))[0]
    return ToolCall("read_result", {"handle": handle, "search": "row 1234:"})


@dataclass
class Running:
    url: str
    provider: LoopbackServer
    store: tk.Store
    http: httpx.Client

    @property
    def sent(self):
        return self.provider.requests[-1].body

    def post(self, messages, headers=None, **fields):
        body = {"model": "gpt-4o", "messages": messages, **fields}
        return self.http.post(CHAT, json=body, headers=headers)

    def ask(self, messages, headers=None, **fields):
        """The session that answered. The model must have been sent just these messages."""
        answer = self.post(messages, headers, **fields)
        assert answer.status_code == 200, answer.text
        assert self.sent["messages"] == messages
        return answer.headers["x-threadkeep-session"]

    def texts(self, id):
        return [entry.text for entry in self.store.session(id, create=False).history()]

    def ids(self):
        return [info.id for info in self.store.sessions(limit=1000)]


@contextlib.contextmanager
def gateway(store, upstream, target=None, **options):
    options = {"trusts_loopback": True, "token": TOKEN, "upstreams": {"up": upstream}, **options}
    with listen("127.0.0.1", 0) as listener:
        server, url = make_server(create_app(store, Settings(**options), target)), url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def command(store_url, upstream, *options):
    """`threadkeep gateway` as a process, and its URL."""
    given = ["--port", "0", "--json", "--quiet", "--store", store_url, *options]
    arguments = [sys.executable, "-m", "threadkeep", "gateway", "--upstream", f"up={upstream}"]
    with subprocess.Popen([*arguments, *map(str, given)], stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


@contextlib.contextmanager
def written_upstream():
    """An upstream that answers with `answer(handler)`: a status, headers and the body's chunks."""
    site = SimpleNamespace(seen=[], answer=None)

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            site.seen.append(self)
            status, headers, chunks = site.answer(self)
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.writelines(chunks)

        do_GET = do_DELETE = do_POST

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as upstream:
        threading.Thread(target=upstream.serve_forever, args=(0.01,), daemon=True).start()
        site.host = f"127.0.0.1:{upstream.server_address[1]}"
        site.url = f"http://{site.host}"
        try:
            yield site
        finally:
            upstream.shutdown()


def plain_client(url):
    headers = {"authorization": f"Bearer {KEY}"}
    return httpx.Client(base_url=url, headers=headers, timeout=120, verify=False, trust_env=False)


@contextlib.contextmanager
def running(store, script=None, window=200_000, **options):
    with (
        LoopbackServer(script, window=window) as provider,
        gateway(store, provider.url, **options) as url,
        plain_client(url) as http,
    ):
        yield Running(url, provider, store, http)


class Chat:
    """A conversation as an application keeps it. `call` gives the text, and the calls' names."""

    def __init__(self, url, stream):
        self.history, self.stream, self.calls = [], stream, []
        self.client = self.connect(f"{url}/up")

    def say(self, text, image=False):
        self.history.append(self.message(text, image))
        return self.call()

    def answer(self, text):
        self.history += self.results(text)
        return self.call()


class OpenAIChat(Chat):
    def connect(self, url):
        return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)

    def message(self, text, image):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
        return user([{"type": "text", "text": text}, picture] if image else text)

    def results(self, text):
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call in self.calls]

    def call(self):
        given = {
            "model": "gpt-4o",
            "messages": [{"role": "system", "content": "Be brief."}, *self.history],
            "tools": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
        }
        if self.stream:
            usage = {"include_usage": True}
            with self.client.chat.completions.stream(**given, stream_options=usage) as events:
                reply = events.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**given)
        message = reply.choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        self.calls, self.output = message.tool_calls or [], reply.usage.completion_tokens
        return message.content or "", [call.function.name for call in self.calls]


class OpenAIResponses(OpenAIChat):
    def message(self, text, image):
        picture = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
        return user([{"type": "input_text", "text": text}, picture] if image else text)

    def results(self, text):
        kind = "function_call_output"
        return [{"type": kind, "call_id": call.call_id, "output": text} for call in self.calls]

    def call(self):
        tools = [{"type": "function", "name": "look", "parameters": SCHEMA}]
        given = {"model": "gpt-5", "instructions": "Be brief.", "input": self.history}
        if self.stream:
            with self.client.responses.stream(**given, tools=tools) as events:
                text = "".join(e.delta for e in events if e.type == "response.output_text.delta")
                reply = events.get_final_response()
            assert text == reply.output_text
        else:
            reply = self.client.responses.create(**given, tools=tools)
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        self.calls = [item for item in reply.output if item.type == "function_call"]
        self.output = reply.usage.output_tokens
        return reply.output_text, [call.name for call in self.calls]


class Anthropic(Chat):
    def connect(self, url):
        return anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0)

    def message(self, text, image):
        source = {"type": "base64", "media_type": "image/png", "data": PNG}
        picture = {"type": "image", "source": source}
        return user([{"type": "text", "text": text}, picture] if image else text)

    def results(self, text):
        return [
            user(
                [{"type": "tool_result", "tool_use_id": c.id, "content": text} for c in self.calls]
            )
        ]

    def call(self):
        given = {"model": "claude-opus-5-5", "max_tokens": 1000, "system": "Be brief."}
        given |= {"messages": self.history, "tools": [{"name": "look", "input_schema": SCHEMA}]}
        if self.stream:
            with self.client.messages.stream(**given) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**given)
        self.history.append(assistant(reply.content))
        self.calls = [block for block in reply.content if block.type == "tool_use"]
        self.output = reply.usage.output_tokens
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [call.name for call in self.calls]


class Gemini(Chat):
    def connect(self, url):
        return genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})

    def message(self, text, image):
        picture = types.Part.from_bytes(data=base64.b64decode(PNG), mime_type="image/png")
        return types.Content(role="user", parts=[types.Part(text=text), *[picture] * image])

    def results(self, text):
        answer = types.Part.from_function_response
        parts = [answer(name=call.name, response={"output": text}) for call in self.calls]
        return [types.Content(role="user", parts=parts)]

    def call(self):
        tool = {"function_declarations": [{"name": "look", "parameters_json_schema": SCHEMA}]}
        config = {"system_instruction": "Be brief.", "tools": [tool]}
        given = {"model": "gemini-3-pro-preview", "contents": self.history, "config": config}
        if self.stream:  # as the SDK's own chats do, each chunk is kept as a message
            chunks = list(self.client.models.generate_content_stream(**given))
        else:
            chunks = [self.client.models.generate_content(**given)]
        contents = [chunk.candidates[0].content for chunk in chunks]
        self.history += contents
        parts = [part for content in contents for part in content.parts]
        self.calls = [part.function_call for part in parts if part.function_call]
        self.output = chunks[-1].usage_metadata.candidates_token_count
        text = "".join(part.text or "" for part in parts if not part.thought)
        return text, [call.name for call in self.calls]


CHATS = (OpenAIChat, OpenAIResponses, Anthropic, Gemini)
