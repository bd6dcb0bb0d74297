"""Small transcripts, and the command as a process of its own."""

import json
import os
import subprocess
import sys

from tests.histories import assistant, reply, result, user
from threadkeep._cli.tour import scenes

SAMPLE = scenes.__file__.replace("scenes.py", "sample.jsonl")
COMMAND = [sys.executable, "-m", "threadkeep"]


def exchange(format):
    asked = user([{"text": "제주 항공편"}] if format == "converse" else "제주 항공편")
    calling = reply(format, calls=[("call_1", {"to": "CJU"})])
    return [asked, *calling, result(format, "call_1", "KE1201"), *reply(format, "있어요", tag="2")]


CHAT = exchange("openai-chat")
MORE = [user("고맙습니다"), assistant("네!")]


def lines(values, end="\n"):
    return "".join(json.dumps(value, ensure_ascii=False) + end for value in values)


def spawn(*arguments, input=b"", **environment):
    env = os.environ | environment
    return subprocess.run([*COMMAND, *arguments], input=input, env=env, capture_output=True)
