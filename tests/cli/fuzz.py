"""Feeds the readers damaged input. Only a ThreadkeepError may come out.

    python -m tests.cli.fuzz transcripts|urls ROUNDS [SEED]

No server is contacted: a server's URL goes only to its parser.
"""

import faulthandler
import json
import os
import random
import resource
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import threadkeep as tk
from tests.cli.transcripts import exchange, lines
from tests.histories import FINISHED, FORMATS, TOOLS, mutated, reply, response
from threadkeep._cli.loading import open_existing
from threadkeep._cli.replay.runner import Replay
from threadkeep._providers.registry import format_named
from threadkeep._storage import urls
from threadkeep._storage.dynamodb import url as dynamodb_url
from threadkeep._storage.postgres import url as postgres_url
from threadkeep._transcripts.conversation import fingerprint
from threadkeep._transcripts.parser import read_conversations

MOST_BYTES, MOST_SECONDS = 2**31, 60
SPLINTERS = [*'[]{}",:\\\0\n', "\ufeff", "1e999", "NaN", '"\\ud800"', "[" * 950, '"messages":[],']
TIMES = ["2026-03-21T09:30+09:00", "3/21/2026 9:30 PM", "0001-01-01T00:00+23:59", "9" * 19]
TIMES += ["2026년 3월 21일 오후 9:30", "Sat, 21 Mar 2026 07:30:00 -0500", "9999-12-31T23:59-12"]
URLS = [
    "postgresql://u:hunter2@localhost:5432/db?schema=s&pool_size=3&sslmode=disable",
    "dynamodb://table?bucket=name&region=us-east-1&endpoint_url=http://localhost:1&prefix=p",
    "store.db",
]
URL_SPLINTERS = [*"@:/?&=%[]#, \n가\udcff", "%00", "%ff", "://", "x" * 5_000, "9" * 5_000]


def damaged(text, splinters, chooser):
    start = chooser.randrange(len(text) + 1)
    end = start + chooser.choice([0, 0, 1, 5, len(text)])
    return text[:start] + chooser.choice(["", *splinters]) + text[end:]


def transcript(chooser):
    format, time = chooser.choice(FORMATS), chooser.choice(TIMES)
    time = damaged(time, "019:+-. ", chooser) if chooser.random() < 0.5 else time
    messages = exchange(format)
    body = {"id": "a", "user": "u", "system": "S", "model": "m", "tools": TOOLS}
    details = [{"at": time, "format": format, "bytes": []} for _ in messages]
    details[0]["bytes"] = chooser.choice([[], [["content"]], [["content", 0, "text"]]])
    answer = response(format, reply(format, "네"), FINISHED[format])
    value = chooser.choice(
        [
            messages,
            [{**body, "messages": messages, "created_at": time}],
            [{"messages": messages, "threadkeep": details}],
            [{"request": {**body, "input": messages[:1]}, "response": answer}],
            [{"session_id": "s", "user_id": 1, "ts": time, "message": one} for one in messages],
            [{"user": {"id": 1}, "data": [{"messages": messages}, messages]}],
        ]
    )
    for _ in range(chooser.randrange(3)):
        value = mutated(value, chooser)
    value = json.loads(json.dumps(value, default=repr))
    text = lines(value) if chooser.random() < 0.5 else json.dumps(value, indent=1)
    text = damaged(text, SPLINTERS, chooser) if chooser.random() < 0.3 else text
    data = text.encode(chooser.choice(["utf-8", "utf-8-sig", "utf-16"]), "surrogatepass")
    return data[: chooser.randrange(len(data) + 1)] if chooser.random() < 0.05 else data


def try_transcript(data, chooser):
    Path("in.json").write_bytes(data)
    conversations = read_conversations("in.json")
    with tk.open(":memory:") as store:
        for one in tk.read_transcripts("in.json"):
            store.import_transcripts([one])
            assert store.import_transcripts([one])[0].added == 0
            Path("out.json").write_text(json.dumps(store.session(one.id).export()))
            try:
                (back,) = read_conversations("out.json")
            except tk.ThreadkeepError as error:
                raise AssertionError("An export cannot be imported.") from error
            assert list(map(fingerprint, back.turns)) == one._prints()
    report = Replay(conversations).run([format_named(chooser.choice(FORMATS))])
    # A damaged tool definition is sent as it was given, and replay rightly reports it.
    assert all("tools[" in problem for problem in report.formats[0].problems), report


def url(chooser):
    text = chooser.choice(URLS)
    for _ in range(chooser.randrange(4)):
        text = damaged(text, URL_SPLINTERS, chooser)
    return text.lstrip("/")  # a path stays in the scratch folder


def parser_only(module):
    def parse(url, **_):
        module.parse(url)
        raise tk.StorageError("Parsed, and not opened.")

    return lambda: parse


def try_url(text, _):
    with suppress(tk.NotFoundError):
        open_existing(text).close()
    tk.open(text).close()


def main(target, rounds, seed="0"):
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    urls.postgres_backend, urls.dynamodb_backend = map(parser_only, (postgres_url, dynamodb_url))
    make, attempt = {"transcripts": (transcript, try_transcript), "urls": (url, try_url)}[target]
    accepted = 0
    with TemporaryDirectory() as folder, chdir(folder):
        for number in range(int(rounds)):
            chooser = random.Random(f"{seed}/{number}")
            given = make(chooser)
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            try:
                attempt(given, chooser)
                accepted += 1
            except tk.ThreadkeepError:
                continue
            except BaseException as error:
                error.add_note(f"Round {number}: {given!r:.3000}")
                raise
    print(accepted)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread's buffers count towards the cap
    main(*sys.argv[1:])
