"""A tour on a bundled conversation. It needs no key and no network, and leaves nothing behind."""

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from rich.console import Console
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text

from threadkeep import Context, Packet, Policy, Session, Store, ThreadkeepError, open
from threadkeep._cli.output import progress, to_json
from threadkeep._cli.replay.report import print_report
from threadkeep._cli.replay.runner import Replay, append_record
from threadkeep._plain import Json
from threadkeep._providers.openai_chat.wire import ChatWire
from threadkeep._providers.registry import format_named
from threadkeep._server.gateway.thread import Client
from threadkeep._server.gateway.turn import Turn
from threadkeep._transcripts.conversation import Conversation
from threadkeep._transcripts.parser import read_conversations

FORMAT: Final = "anthropic"
MODEL = "claude-opus-5"
BUDGET = 6_000
USER = "seoyun"
HANDOVER_BUDGET = 600
LATER_QUESTIONS = ("제가 매운 걸 잘 먹던가요?", "Who is allergic to shellfish?")


@dataclass(frozen=True, slots=True)
class Stage:
    """What the scenes share. `session` holds the sample up to its last question."""

    out: Console
    sample: Conversation
    path: Path
    store: Store
    session: Session

    @property
    def system(self) -> str:
        return self.sample.turns[0].record.message.text

    def context(self, session: Session, system: str | None = None) -> Context:
        policy = Policy(budget=BUDGET)
        return session.context(FORMAT, system=system or self.system, model=MODEL, policy=policy)

    def say(self, text: str, indent: str = "", style: str | None = None) -> None:
        """Print each line wrapped under its own indent."""
        for line in text.split("\n"):
            hanging = len(indent) + len(line) - len(line.lstrip())
            styled = Text(line.lstrip(), style or "")
            self.out.print(Padding(styled, (0, 0, 0, hanging), expand=False))


def compare_costs(stage: Stage) -> object:
    stage.say(
        "A customer plans a trip to Jeju, in Korean and English. Before each reply, threadkeep "
        "builds the request, and the provider's rules are checked. No model is called.\n"
    )
    replay = Replay([stage.sample], budget=BUDGET, model=MODEL)
    with progress("Replaying", replay.requests) as advance:
        report = replay.run([format_named(FORMAT)], advance)
    print_report(stage.out, report)
    return report


def restart(stage: Stage) -> object:
    stage.say("The session is in a SQLite file. A new process opens it and builds the request.\n")
    ours = to_json(stage.context(stage.session).request)
    command = ["-m", "threadkeep", "context", stage.session.id, "--json", "--store", stage.path]
    child = subprocess.run([sys.executable, "-X", "utf8", *map(str, command)], capture_output=True)
    if child.returncode:
        raise ThreadkeepError(f"The new process failed: {child.stderr.decode(errors='replace')}")
    theirs = to_json(json.loads(child.stdout)["request"])
    digests = {}
    for name, request in (("this process", ours), ("new process", theirs)):
        digests[name] = hashlib.sha256(request.encode()).hexdigest()
        stage.say(f"{name:<14}{len(request.encode()):,} bytes, sha256 {digests[name][:16]}", "  ")
    if ours != theirs:
        raise ThreadkeepError("The new process built another request. Please report this.")
    stage.say("\nByte-identical, so the provider's cache survives a restart.", style="green")
    return {"identical": ours == theirs, "sha256": digests}


def explain(stage: Stage) -> object:
    stage.say("context.explain() accounts for that request:\n")
    explanation = stage.context(stage.session).explain()
    stage.say(str(explanation), "  ")
    return explanation


def name_the_clock(stage: Stage) -> object:
    stage.say("Someone adds the time to the system prompt. On the next turn, explain() says:\n")
    branch = stage.session.fork("with-a-clock")
    stage.context(branch, f"It is 09:41. {stage.system}")
    branch.append({"role": "assistant", "content": "더 도와드릴 일이 있을까요?"})
    branch.append({"role": "user", "content": "아니요, 고맙습니다!"})
    explanation = stage.context(branch, f"It is 09:42. {stage.system}").explain()
    stage.say("\n".join(explanation.reasons), "  ", "yellow")
    stage.say(f"\n{explanation.cached_tokens:,} of {explanation.tokens:,} tokens would be cached.")
    return explanation


def recall(stage: Stage) -> object:
    stage.say("A week later she starts a second session. Each turn recalls what bears on it:\n")
    later, recalled = stage.store.session("a-week-later", user=USER), {}
    for question in LATER_QUESTIONS:
        later.append({"role": "user", "content": question})
        context = later.context(FORMAT, system=stage.system, policy=Policy(recall=220))
        _, *added = context.request["messages"][-1]["content"]
        recalled[question] = lines = [
            line.removesuffix("</threadkeep:memory>")
            for block in added
            for line in block["text"].splitlines()
            if line.startswith("- ")
        ]
        stage.say(question, "  ", "bold")
        stage.say("\n".join(lines[:2]), "    ")
        later.append({"role": "assistant", "content": "…"})
    return recalled


def hand_over(stage: Stage) -> object:
    stage.session.pin("Ask before any charge to her card.")
    stage.session.note(
        "decision", "Keep the morning flight.", reason="Her mother tires by evening."
    )
    packet = stage.session.handover(budget=HANDOVER_BUDGET)
    with open(":memory:") as elsewhere:
        successor = elsewhere.resume(Packet.from_json(packet.to_json()), "successor")
        request = successor.context("openai-responses").request
    verified = stage.store.verify(packet).ok
    stage.say(
        f"The task moves to another store and provider in {packet.tokens} tokens, with no model. "
        f"Checked against the log: {'all true' if verified else 'NOT true'}. The successor reads:\n"
    )
    for item in request["input"]:
        stage.say(re.sub(r"</?threadkeep:\w+>", "", item["content"]), "  ")
    return {"tokens": packet.tokens, "verified": verified, "request": request}


def through_the_gateway(stage: Stage) -> object:
    stage.say("A client in any language gets all this by changing its base URL:\n")
    stage.say(
        "threadkeep gateway\nOPENAI_BASE_URL=http://127.0.0.1:8788/openai/v1 node app.js", "  "
    )
    stage.say(
        "\nSuch a client sends its whole history each time, and no id. Here the sample's requests "
        "go straight to the gateway's code, with recorded replies and no socket:\n"
    )
    history = [item for turn in stage.sample.turns for item in turn.record.items]
    replies = [at for at, item in enumerate(history) if item["role"] == "assistant"]
    client, wire = Client("openai", b"", None, None, False, None, False), ChatWire()

    with open(":memory:") as store:

        def call(messages: list[Json], reply: Json) -> tuple[str, int]:
            body = {"model": "gpt-5", "messages": messages}
            prompt = wire.read("", "", body)
            turn = Turn(store, client, wire, body, prompt, Policy(budget=BUDGET), False)
            sent = turn.first_request() or body
            turn.finish({"choices": [{"message": reply, "finish_reason": "stop"}]})
            return turn.thread.session.id, len(sent["messages"])

        calls = [call(history[:at], history[at]) for at in replies]
        sessions = len(list(store.sessions()))
        edit = {"role": "user", "content": "아니, 부산으로 갈래요."}
        edited, _ = call(
            [*history[: replies[0] + 1], edit], {"role": "assistant", "content": "네."}
        )
        forked = edited in store.session(calls[-1][0]).forks()
    stage.say(
        f"{len(calls)} requests made {sessions} session.\n"
        f"The last held {replies[-1]} messages, and the model is sent {calls[-1][1]}.\n"
        f"An edit of an early message {'became' if forked else 'did NOT become'} a fork.",
        "  ",
    )
    return {"requests": len(calls), "sessions": sessions, "forked": forked}


SCENES: list[tuple[str, Callable[[Stage], object]]] = [
    ("What a long conversation costs", compare_costs),
    ("A restart", restart),
    ("What is in a request, and why", explain),
    ("What broke the cache", name_the_clock),
    ("Recall in a second session", recall),
    ("A handover", hand_over),
    ("The gateway", through_the_gateway),
]
"""Each prints its part, and returns its facts for --json."""


def run_demo(out: Console) -> dict[str, object]:
    with resources.as_file(resources.files(__package__) / "sample.jsonl") as file:
        (sample,) = read_conversations(str(file))
    facts = {}
    with TemporaryDirectory(prefix="threadkeep-demo-") as folder:
        path = Path(folder) / "demo.db"
        with open(path, durability="process") as store:
            stage = Stage(out, sample, path, store, store.session(sample.id, user=USER))
            _converse(stage)
            for number, (title, scene) in enumerate(SCENES, 1):
                out.print(Rule(Text(f"{number}. {title}", "bold"), align="left", style="dim"))
                facts[scene.__name__] = scene(stage)
                out.print()
    out.print("Try your own transcripts: threadkeep replay FILE --budget 16000")
    return facts


def _converse(stage: Stage) -> None:
    """Append the sample as an application would, building a request before each reply."""
    records = [turn.record for turn in stage.sample.turns[1:]]
    last_reply = max(i for i, record in enumerate(records) if record.message.role == "assistant")
    for record in records[:last_reply]:
        if record.message.role == "assistant":
            stage.context(stage.session)
        append_record(stage.session, record)
