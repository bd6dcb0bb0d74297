"""Real servers on loopback, in a thread or as a process, and clients for them."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from typing import NamedTuple
from urllib.parse import quote

import httpx

from tests.waiting import until
from threadkeep._server.app import create_app, listen, make_server, url_of
from threadkeep._server.settings import Settings

TOKEN = "the-service-token-of-these-tests"


def escaped(id):
    return quote(id, safe="", errors="surrogatepass")


def said(text, role="user"):
    return {"role": role, "content": text}


def ok(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json() if response.content else None


def refusal(response):
    """The status and the code, of an answer that must have the one error shape."""
    [(name, error)] = response.json().items()
    assert name == "error" and error["message"]
    return response.status_code, error["code"]


class Sent(NamedTuple):
    id: int | None
    kind: str
    data: object


def events(client, run_path, after=0):
    """A run's server-sent events, as they come."""
    with client.stream("GET", f"{run_path}/events", headers={"Last-Event-ID": str(after)}) as got:
        assert got.headers["content-type"].startswith("text/event-stream"), got.read()
        fields = {}
        for line in got.iter_lines():
            if line:
                fields.update([line.split(": ", 1)])
            elif "data" in fields:
                id = int(fields["id"]) if "id" in fields else None
                yield Sent(id, fields["event"], json.loads(fields["data"]))
                fields = {}


def begin(client, **body):
    at = f"/v1/sessions/{ok(client.post('/v1/sessions'))['id']}"
    return at, f"{at}/runs/{ok(client.post(f'{at}/runs', json=body))['id']}"


def text_of(sent):
    return "".join(event.data["text"] for event in sent if event.kind == "text")


def read_to(kind, stream):
    seen = []
    for event in stream:
        seen.append(event)
        if event.kind == kind:
            return seen
    raise AssertionError(f"No {kind} among {seen}")


class Site(contextlib.ExitStack):
    url: str

    def client(self, token=None, headers=None):
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        options = {"timeout": 60, "trust_env": False, "verify": False}  # no certificates to load
        return self.enter_context(httpx.Client(base_url=self.url, headers=headers, **options))

    def service(self, user=None):
        """A client with the service token, for one user or for all."""
        named = {} if user is None else {"x-memory-user-id-encoded": escaped(user)}
        return self.client(TOKEN, named)

    def token(self, user):
        return ok(self.service(user).post("/v1/tokens"))["token"]

    def user(self, user):
        """A client with a new token of that user's own."""
        return self.client(self.token(user))


class Threaded(Site):
    def __init__(self, store, target=None, **settings):
        super().__init__()
        self.store = store
        defaults = {"token": TOKEN, "rate": 0, "grace": 2}
        self.app = create_app(store, Settings(**defaults | settings), target)
        server, listener = make_server(self.app), self.enter_context(listen("127.0.0.1", 0))
        self.url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)
        until(lambda: server.started or not thread.is_alive())
        assert server.started


class Process(Site):
    """`threadkeep serve`, with its log in the file `log`."""

    def __init__(self, folder, store_url, *arguments, token=TOKEN):
        super().__init__()
        env = {name: value for name, value in os.environ.items() if name != "THREADKEEP_TOKEN"}
        command = ["-m", "threadkeep", "serve", "--port", "0", "--json", "--store", store_url]
        self.log = folder / f"server-{time.monotonic_ns()}.log"
        self.process = subprocess.Popen(
            [sys.executable, *command, *arguments],
            cwd=folder,
            env=env | ({"THREADKEEP_TOKEN": token} if token else {}),
            stdout=subprocess.PIPE,
            stderr=self.enter_context(self.log.open("w")),
        )
        self.enter_context(self.process)
        self.callback(self.process.kill)
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        self.announced = json.loads(line)
        self.url = self.announced["url"]
