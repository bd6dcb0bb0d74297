"""The command as a process: killed, and two at once."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import threadkeep as tk
from tests.gateway.kit import CHAT, assistant, command, plain_client, user
from threadkeep.testing import LoopbackServer


def echo(request):
    return "You said " + "/".join(m["content"] for m in request.body["messages"][::2])[-60:]


def test_two_gateways_on_one_postgres_serve_one_conversation_in_turn(postgres_url):
    with LoopbackServer(echo) as provider, contextlib.ExitStack() as stack:
        urls = [stack.enter_context(command(postgres_url, provider.url))[1] for _ in range(2)]
        clients, history = [stack.enter_context(plain_client(url)) for url in urls], []
        for number in range(8):
            history.append(user(f"turn {number}"))
            answer = clients[number % 2].post(CHAT, json={"model": "m", "messages": history})
            assert provider.requests[-1].body["messages"] == history
            history.append(assistant(answer.json()["choices"][0]["message"]["content"]))
    with tk.open(postgres_url) as store:
        [info] = store.sessions()
        texts = [entry.text for entry in store.session(info.id).history()]
    assert texts == [message["content"] for message in history]


@pytest.mark.slow
def test_a_kill_loses_no_reply_that_a_client_got_whole(store_url):
    dice, histories = random.Random(4), [[] for _ in range(4)]

    def talk(number, url, progress):
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        history, body = histories[number], {"model": "m", **(streamed if number % 2 else {})}
        with plain_client(url) as http, contextlib.suppress(httpx.TransportError):
            while True:
                asked, got = [*history, user(f"{number}.{len(history)}")], ""
                try:
                    with http.stream("POST", CHAT, json=body | {"messages": asked}) as answer:
                        assert answer.is_success
                        for text in answer.iter_text():
                            got += text
                finally:  # a reply is whole once it says how it ends
                    if '"stop"' in got:
                        said = "You said " + "/".join(m["content"] for m in asked[::2])[-60:]
                        history[:] = [*asked, assistant(said)]
                progress.release()

    with LoopbackServer(echo) as provider, ThreadPoolExecutor(4) as pool:
        for _ in range(12):
            with command(store_url, provider.url) as (process, url):
                progress = threading.Semaphore(0)
                talks = [pool.submit(talk, number, url, progress) for number in range(4)]
                assert all(progress.acquire(timeout=120) for _ in range(dice.randrange(4, 12)))
                threading.Event().wait(dice.random() / 50)
                process.kill()
                for one in talks:
                    one.result()
            with tk.open(store_url) as store:
                logs = [store.session(info.id).history() for info in store.sessions()]
                assert store.check().ok
            # With its usage, so it is the model's reply, and not a client's echo of a lost one.
            kept = {entry.text for entry in itertools.chain(*logs) if entry.usage}
            assert {m["content"] for history in histories for m in history[1::2]} <= kept
            for log in logs:
                assert len({entry.text for entry in log}) == len(log)
