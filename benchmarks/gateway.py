"""The gateway: whole sessions from plain clients, recorded calls, added time, and open streams."""

import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
from harness import ROOT
from harness.canned_provider import ANSWER, PIECES
from harness.data import RECORDED_CALLS, TAU_BENCH, Message, airline_runs
from harness.places import scratch
from harness.results import Measure, NotRunError
from harness.rivals import environment, python_with
from harness.script import Run, main

import threadkeep as tk
from tests.gateway.kit import CHAT, command, gateway, plain_client, written_upstream
from threadkeep._cli.replay.costs import Ruler, Tally
from threadkeep._cli.replay.runner import Replay
from threadkeep._providers.registry import CHAT as FORMAT
from threadkeep._transcripts.parser import read_conversations

BUDGET = 16_000
MESSAGES = 200
HEADERS = {"Authorization": "Bearer sk-dummy", "Content-Type": "application/json"}
PATHS = {
    "anthropic": "/v1/messages",
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
}
CASES = Measure("Cases", better=None)


def post(connection: HTTPConnection, path: str, body: bytes) -> HTTPResponse:
    connection.request("POST", path, body, HEADERS)
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def connect(url: str) -> HTTPConnection:
    return HTTPConnection(url.removeprefix("http://"), timeout=120)


@contextmanager
def replaying(policy: tk.Policy) -> Iterator[tuple[tk.Store, Any]]:
    """A store, and a function that asks for a recorded reply and gives what the model was sent."""
    with (
        tk.open(":memory:") as store,
        written_upstream() as upstream,
        gateway(store, upstream.url, policy=policy) as url,
    ):
        connection = connect(url)

        def ask(messages: list[Message], at: int) -> Message:
            # No usage, as in the library's replay: the recorded one was of another request.
            reply = {"choices": [{"message": messages[at], "finish_reason": "stop"}]}
            upstream.answer = lambda _: (200, {}, [json.dumps(reply).encode()])
            body = json.dumps({"model": "gpt-4o", "messages": messages[:at]}).encode()
            assert json.load(post(connection, CHAT, body))["choices"] == reply["choices"]
            return json.loads(upstream.seen.pop().body)

        yield store, ask


def _replies(messages: list[Message]) -> list[int]:
    return [at for at, message in enumerate(messages) if message["role"] == "assistant"]


def interleaved(run: Run) -> None:
    runs = airline_runs(run.data)[: run.size(100, quick=10)]
    waiting = [_replies(messages) for messages in runs]
    order = [number for number, places in enumerate(waiting) for _ in places]
    random.Random(0).shuffle(order)
    with replaying(tk.Policy()) as (store, ask):
        for number in order:
            ask(runs[number], waiting[number].pop(0))
        logged = [list(store.session(info.id).messages()) for info in store.sessions(limit=10_000)]
    # A run's last message follows its last reply, so no client would send it.
    whole = sum(messages[1 : _replies(messages)[-1] + 1] in logged for messages in runs)
    table = run.table("Interleaved runs")
    for row, count in (("Runs", len(runs)), ("Sessions", len(logged)), ("Whole", whole)):
        table.put(row, CASES, count)
    run.figure("gateway_whole", 100 * whole / max(len(runs), len(logged)))


def joined(run: Run) -> None:
    count = run.size(100, quick=8)
    runs = airline_runs(run.data)[:count]
    messages = [runs[0][0], *(message for one in runs for message in one[1:])]
    conversations = read_conversations(str(TAU_BENCH.path(run.data)))[:count]
    replay = Replay(conversations, join=True, budget=BUDGET, model="gpt-4o")
    library, ruler, tally = replay.run([FORMAT]).formats[0].figures, Ruler("estimate"), Tally()
    with replaying(tk.Policy(budget=BUDGET)) as (store, ask):
        for at in _replies(messages):
            tally.add(ruler.request(ask(messages, at)), ())
        assert len(list(store.sessions())) == 1
    table, cost = run.table("The runs as one conversation"), Measure("Cost of a call", better=None)
    table.put("The library's replay", cost, library.cost)
    table.put("Through the gateway", cost, tally.figures().cost)
    run.figure("gateway_cost", abs(100 * tally.figures().cost / library.cost - 100))


def recorded(run: Run) -> None:
    calls = [c for c in RECORDED_CALLS.read(run.data) if c["format"] in (*PATHS, "gemini")]
    calls, same, logged = calls[:: run.size(1, quick=10)], 0, 0
    with (
        tk.open(":memory:") as store,
        written_upstream() as upstream,
        gateway(store, upstream.url) as url,
        plain_client(url) as http,
    ):
        for call in calls:
            action = "streamGenerateContent?alt=sse" if "events" in call else "generateContent"
            path = PATHS.get(call["format"]) or f"/v1beta/models/{call['model']}:{action}"
            if "events" in call:
                kind = "text/event-stream"
                sent = [f"data: {json.dumps(event)}\n\n".encode() for event in call["events"]]
            else:
                kind, sent = "application/json", [json.dumps(call["response"]).encode()]
            canned = call["status"], {"content-type": kind}, sent
            upstream.answer = lambda _, canned=canned: canned
            got = http.post(f"/up{path}", json=call["request"])
            same += (got.status_code, got.content) == (call["status"], b"".join(sent))
            logged += "x-threadkeep-session" in got.headers
    table = run.table("Recorded calls")
    for row, count in (("Calls", len(calls)), ("Answered byte for byte", same), ("Logged", logged)):
        table.put(row, CASES, count)
    run.figure("gateway_recorded", 100 * same / len(calls))


@contextmanager
def process_of(arguments: list[Any], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def provider(streams: int) -> Iterator[str]:
    arguments = [sys.executable, "-m", "harness.canned_provider", str(streams)]
    with process_of(arguments, cwd=ROOT / "benchmarks", stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout.readline().decode().strip()


@contextmanager
def litellm(folder: Path, upstream: str) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    route = {"model": "openai/gpt-4o", "api_base": f"{upstream}/v1", "api_key": "dummy"}
    config = {
        "model_list": [{"model_name": "gpt-4o", "litellm_params": route}],
        "general_settings": {"master_key": "sk-dummy"},
    }
    (file := folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = python_with(ROOT / "benchmarks" / "harness" / "litellm.txt").with_name("litellm")
    options = ["--config", file, "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with process_of([program, *options], env=environment(folder), cwd=folder, **quiet) as process:
        deadline = time.monotonic() + 300
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", port)).close()
                break
            time.sleep(0.2)
        else:
            raise NotRunError("LiteLLM's proxy did not start.")
        yield process, f"http://127.0.0.1:{port}"


def _history(data: Path | None, label: str, length: int) -> list[Message]:
    """Airline runs, joined up to a user's message, under an opening that no other history has."""
    runs = airline_runs(data)
    said = [message for messages in runs for message in messages[1:]]
    end = max(
        at for at, message in enumerate(islice(said, length - 2)) if message["role"] == "user"
    )
    return [runs[0][0], {"role": "user", "content": label}, *said[: end + 1]]


def overhead(run: Run) -> None:
    kinds = ("Next turn", "The same request again", "A history never seen")
    times: dict[tuple[str, str], list[float]] = {}
    with scratch() as folder, provider(1) as upstream, ExitStack() as stack:
        ours = stack.enter_context(command(folder / "store.db", upstream))[1]
        theirs = stack.enter_context(litellm(folder, upstream))[1]
        ways = {
            "Direct": (connect(upstream), PATHS["openai-chat"]),
            "threadkeep": (connect(ours), CHAT),
            "LiteLLM": (connect(theirs), PATHS["openai-chat"]),
        }
        for number in range(run.size(21, quick=3)):
            messages = _history(run.data, f"Conversation {number}.", MESSAGES - 8)
            for kind in (kinds[2], *[kinds[0]] * 8, kinds[1]):
                if kind == kinds[0]:
                    messages += [{"role": "assistant", "content": ANSWER}]
                    messages += [{"role": "user", "content": f"And after {len(messages)}?"}]
                body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
                for name, (connection, path) in ways.items():
                    began = time.perf_counter()
                    post(connection, path, body).read()
                    if number:  # the first conversation warms each up
                        times.setdefault((name, kind), []).append(time.perf_counter() - began)
                    time.sleep(0.02)  # what a proxy does after its answer is not the next one's
    table, added = run.table("Time added to a request of 200 messages, ms"), {}
    for name in ("threadkeep", "LiteLLM"):
        for kind in kinds:
            through, direct = (statistics.median(times[one, kind]) for one in (name, "Direct"))
            added[name, kind] = (through - direct) * 1000
            table.put(name, Measure(kind), added[name, kind])
    run.figure("gateway_overhead", added["threadkeep", kinds[0]] / added["LiteLLM", kinds[0]])


def streams(run: Run) -> None:
    count, waves = run.size(200, quick=20), 3
    history = _history(run.data, "", 20)

    def listen(url: str, label: str) -> bool:
        messages = [history[0], {"role": "user", "content": label}, *history[2:]]
        body = json.dumps({"model": "gpt-4o", "messages": messages, "stream": True}).encode()
        got = post(connect(url), CHAT, body).read()
        return got.count(b"word ") == PIECES and got.endswith(b"[DONE]\n\n")

    table = run.table(f"{count} streams at once")
    with (
        scratch() as folder,
        provider(count) as upstream,
        command(folder / "store.db", upstream) as (process, url),
        ThreadPoolExecutor(count) as pool,
    ):
        post(connect(url), CHAT, json.dumps({"model": "gpt-4o", "messages": history}).encode())
        resident, whole = psutil.Process(process.pid).memory_info, 0
        table.put("Idle", memory := Measure("Peak memory, MB", better=None), resident().rss / 1e6)
        idle = peak = resident().rss
        for wave in range(1, waves + 1):
            calls = [pool.submit(listen, url, f"{wave}.{number}") for number in range(count)]
            while not all(call.done() for call in calls):
                peak = max(peak, resident().rss)
                time.sleep(0.02)
            whole += sum(call.result() for call in calls)
            table.put(f"Wave {wave}", memory, peak / 1e6)
    run.figure("gateway_streams", 100 * whole / count / waves)
    run.figure("gateway_memory", (peak - idle) / 1e6 / count)


if __name__ == "__main__":
    main(__doc__, [interleaved, joined, recorded, overhead, streams])
