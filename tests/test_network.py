"""Nothing leaves the machine unasked. Python's audit hook sees each attempt, and stops it."""

import subprocess
import sys
from urllib.parse import urlsplit

WATCHED = """
import atexit, sys
allowed, seen = sys.argv[1:], set()

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and arguments[1]:
        address = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        address = arguments
    elif event == "socket.getnameinfo":
        address = arguments[0]
    else:
        return
    seen.add(place := ":".join(map(str, address[:2])))
    if place not in allowed:
        raise OSError("The test allows no such connection.")

sys.addaudithook(watch)
atexit.register(lambda: print("\\ncontacted", *sorted(seen)))
import threadkeep as tk
"""
EVERYTHING_LOCAL = """
for name in tk.__all__:
    getattr(tk, name)
with tk.open("a.db") as store:
    session = store.session("a", user="mina")
    session.append({"role": "user", "content": "Where is order A-1042?"})
    str(session.context("anthropic", model="claude-opus-5").explain())
    assert store.memory("mina").recall("order")
    store.resume(session.handover(), "b").usage()
    store.erase(user="mina")

from threadkeep._cli import main
sys.argv[1:] = ["demo"]
main()
"""
WITH_A_MODEL = """
with tk.open("a.db") as store:
    tk.Agent("anthropic:claude-opus-5").run(store.session("a", user="mina"), "Hello.")
"""


def contacted(script, folder, *allowed):
    command = [sys.executable, "-X", "utf8", "-c", WATCHED + script, *allowed]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    word, *places = done.stdout.splitlines()[-1].split()
    assert word == "contacted"
    return places


def test_local_use_and_the_demo_contact_nothing(tmp_path):
    assert contacted(EVERYTHING_LOCAL, tmp_path) == []


def test_an_agent_contacts_only_its_model(serve, tmp_path):
    place = urlsplit(serve().env["ANTHROPIC_BASE_URL"]).netloc
    assert contacted(WITH_A_MODEL, tmp_path, place) == [place]
