"""Random users, apps, private sessions, forks and subagents, with a marker in every text."""

import json
import os
import random
import re
from dataclasses import dataclass, field, replace

import pytest

import threadkeep as tk
from tests.agent.kit import calling, scripted
from tests.delegation.kit import helper
from tests.memory.kit import assistant, tool_use, user
from tests.services.selection import slow_after

MARKER = re.compile(r"zq[a-z]{4}")
TOPICS = ("invoice", "kayak", "배송")
SEEDS = range(int(os.environ.get("THREADKEEP_SEEDS", "8")))


@dataclass
class Chat:
    session: tk.Session
    scope: tuple
    sealed: bool = False
    restricted: bool = False
    own: set = field(default_factory=set)


class World:
    """Knows who may see each marker, without asking the code under test."""

    def __init__(self, store, rng):
        self.store, self.rng = store, rng
        self.chats, self.markers = [], {}
        self.crossed = 0

    def text(self, kind, chat=None, scope=None):
        marker = "zq" + "".join(self.rng.choices("bcdfghjkmnpvwx", k=4))
        if marker in self.markers:
            return self.text(kind, chat, scope)
        self.markers[marker] = (scope or chat.scope, "sealed" if chat and chat.sealed else kind)
        if chat:
            chat.own.add(marker)
        return f"The {self.rng.choice(TOPICS)} {marker}"

    def check(self, shown, scope, chat=None, wide=False):
        kinds = {"user", "assistant", *(["tool"] if wide else [])}
        if chat and (chat.sealed or chat.restricted or scope[0] is None):
            kinds = set() if chat.sealed or scope[0] is None else {"user"}
        for marker in set(MARKER.findall(str(shown))) - (chat.own if chat else set()):
            assert self.markers[marker] in {(scope, kind) for kind in kinds}, marker
            self.crossed += 1

    def name(self):
        return f"chat-{len(self.chats)}"

    def start(self, _):
        scope = self.rng.choice(["mina", "mina", "joon", None]), self.rng.choice([None, "shop"])
        private = self.rng.random() < 0.25
        session = self.store.session(self.name(), user=scope[0], app=scope[1], private=private)
        self.chats.append(Chat(session, scope, private))

    def talk(self, chat):
        call = tool_use(
            "look", self.text("tool", chat), id=f"c{len(self.markers)}", q=self.text("tool", chat)
        )
        reply = assistant(self.text("assistant", chat))
        chat.session.append([user(self.text("user", chat)), *call, reply])

    def branch(self, chat):
        if self.rng.random() < 0.6:
            session, own = chat.session.fork(self.name()), set(chat.own)
        else:
            packet = chat.session.handover(budget=4000)
            session = self.store.resume(packet, self.name())
            own = set(MARKER.findall(packet.to_json()))
            assert own <= chat.own
        self.chats.append(Chat(session, chat.scope, chat.sealed, chat.restricted, own))

    def restrict(self, chat):
        chat.session.restrict(tk.Permissions(tools=["*"], read=["public"]))
        chat.restricted = True

    def delegate(self, chat):
        child = Chat(None, chat.scope, sealed=True)
        task, result = self.text("tool", chat), self.text("tool", chat)
        child.own |= set(MARKER.findall(f"{task} {result}"))
        search = calling("search_memory", query=" ".join(TOPICS))
        search = replace(search, text=self.text("assistant", child))
        tool, worker = helper([search, result], *tk.memory_tools(tool_output=True))
        parent = scripted([calling("helper", task=task), "Done."], tool)
        parent.run(chat.session, self.text("user", chat))
        self.check([one.body for one in worker.model.requests], chat.scope, child)
        child.session = self.store.session(chat.session.subagents()[-1])
        child.restricted = chat.restricted
        self.chats.append(child)

    def remember(self, chat):
        if (name := chat.scope[0]) is None:
            return
        memory = self.store.memory(name, app=chat.scope[1])
        kind = self.rng.choice(["fact", "profile", "procedure"])
        memory.remember(self.text("user", scope=chat.scope), kind=kind)
        memory.learn(learning=tk.Learning(extractor=everything))

    def ask(self, chat):
        # What was once recalled with the opt-in stays in view, so only a fork opts in.
        wide = self.rng.random() < 0.3
        session = chat.session.fork(f"wide-{len(self.markers)}") if wide else chat.session
        question = self.text("user", chat)
        session.append(user(f"{question}: what about my {' and '.join(TOPICS)}?"))
        budget = self.rng.choice([3000, 50_000])
        policy = tk.Policy(budget=budget, recall=budget // 3, recall_tool_output=wide)
        request = session.context("anthropic", policy=policy).request
        self.check(json.dumps(request), chat.scope, chat, wide)
        session.append(assistant("Noted."))
        if (name := chat.scope[0]) is not None:
            memory, query = self.store.memory(name, app=chat.scope[1]), " ".join(TOPICS)
            self.check(memory.recall(query, limit=200, tool_output=wide), chat.scope, wide=wide)
            self.check(memory.tools(tool_output=wide)[0](query, 25), chat.scope, wide=wide)
            for search in memory.tools(session.id, write=False, tool_output=wide):
                self.check(search(query, 25), chat.scope, chat, wide)

    def delete(self, chat):
        gone = self.store.delete(chat.session.id).deleted
        for one in self.chats:
            one.session = None if one.session and one.session.id in gone else one.session


def everything(said):
    """Proposes each utterance as every kind of memory, and leaves the refusing to the code."""
    for one in said:
        for kind in ("fact", "summary", "episode"):
            about = "user" if one.by == "user" else "thing"
            yield tk.Candidate(one.text, one.text, [one.seq], kind=kind, by=one.by, about=about)


@pytest.mark.parametrize("seed", slow_after(3, SEEDS))
def test_no_marker_is_shown_outside_its_bounds(store, seed):
    rng = random.Random(seed)
    world = World(store, rng)
    steps = {"start": 3, "talk": 6, "branch": 2, "delegate": 2, "remember": 2, "ask": 6}
    steps |= {"restrict": 0.7, "delete": 0.5}
    for step in rng.choices(list(steps), list(steps.values()), k=70):
        live = [chat for chat in world.chats if chat.session]
        getattr(world, step if live else "start")(rng.choice(live or [None]))
    assert world.crossed
    assert store.check().problems == ()
