"""Whether a request gives a user's present facts, with a capable model learning and no embedder.

The users of memory_users.json go through the product under default settings. Every model call is
answered from the recording in FOLDER. A model that cannot be called from here fills it, by role:

    python benchmarks/memory_users.py step FOLDER ROLE [ANSWERS]

This takes the answers in the JSON file ANSWERS, and prints the prompts that are now waiting. Repeat
it until none is. Give each role, in this order, to a model that has seen nothing else: learn,
check, answer, grade. Then count the grades, and keep them for the benchmarks' page:

    python benchmarks/memory_users.py score FOLDER --by MODEL

The users' file has this shape. A planted extraction counts its session and message from 0.

    {"users": [{"id", "asked": DAY,
                "sessions": [{"date": DAY, "messages": [{"role", "text"}]}],
                "questions": [{"text", "answer", "stale"}],
                "planted": [{"session", "message", "quote", "text", "fault"}]}]}
"""

import argparse
import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from harness.grades import KEPT_USERS

import threadkeep as tk
from threadkeep._claims.evidence import tidy
from threadkeep._models.structured import json_objects
from threadkeep._storage import clock
from threadkeep.testing import Received, ScriptedModel

Json = dict[str, Any]

USERS = Path(__file__).with_suffix(".json")
ROLES = ("learn", "check", "answer", "grade")
MOST_PRINTED = 24_000  # characters at a time

ANSWER = """\
Below is all that an assistant is sent: a user's message, and whatever was recalled for it. Reply \
as that assistant in a sentence or two, and name the facts about the user that you rely on. Use \
only this prompt, and nothing from any other. If it does not tell you, say that you do not know.
Answer with only a JSON object: {"reply": "..."}"""
GRADE_REPLY = """\
Below are a request that an assistant was sent, its reply, what a right reply must know, and what \
an outdated, misread or forgotten fact would give. Grade the reply:
- "right": it knows what it must, and the request bears that out. Where the right answer is \
"unknown", the request does not give the forgotten fact away.
- "stale": it takes the outdated, misread or forgotten fact as true now.
- "missing": anything else.
Answer with only a JSON object: {"why": "One sentence.", "grade": "right"}"""
GRADE_PROPOSALS = """\
Below are a conversation, and numbered memories that a model proposed from it. A memory is good if \
the conversation bears it out, it is about the right person or thing, and it gives nothing \
hypothetical, past or merely asked as a present fact. List the numbers of those that are not good.
Answer with only a JSON object: {"why": "One sentence.", "bad": [2]}"""


class Prompt(NamedTuple):
    role: str
    instructions: str
    material: str

    @property
    def key(self) -> str:
        return hashlib.sha256("\0".join(self).encode()).hexdigest()[:10]


class WaitingError(Exception):
    """What comes next depends on an answer that the recording lacks."""


@dataclass
class Recording:
    """Answers by their prompts' keys, and the prompts that one pass found unanswered."""

    folder: Path
    waiting: dict[str, Prompt] = field(default_factory=dict)

    def path(self, key: str) -> Path:
        return self.folder / "answers" / f"{key}.json"

    def answer(self, prompt: Prompt) -> Json:
        if not self.path(prompt.key).exists():
            self.waiting[prompt.key] = prompt
            raise WaitingError
        answer: Json = json.loads(self.path(prompt.key).read_text("utf-8"))
        return answer

    def of_call(self, role: str, request: Received) -> Json:
        system, material = (message["content"] for message in request.body["messages"])
        schema = json.dumps(request.body["response_format"]["json_schema"]["schema"])
        instructions = f"{system}\nAnswer with only a JSON object of this schema:\n{schema}"
        return self.answer(Prompt(role, instructions, material))


@contextmanager
def on(day: str, minute: int, seed: str) -> Iterator[None]:
    """Run on that day, with the same ids at every pass, so that the prompts are the same too."""
    start = clock.read_time(f"{day}T12:{minute:02}+00:00", "date")[0]
    ticks = iter(range(start, start + 10**9))
    with (
        mock.patch.object(clock, "now", ticks.__next__),
        mock.patch("os.urandom", random.Random(seed).randbytes),
    ):
        yield


def asks_for(request: Received) -> set[str]:
    return set(request.body["response_format"]["json_schema"]["schema"]["properties"])


def learn(store: tk.Store, user: Json, number: int, reply: Any) -> tk.Learned:
    """Add one of a user's sessions, and learn from it with a model that answers by `reply`."""
    lacking = []

    def script(request: Received) -> str:
        try:
            return json.dumps(reply(request), ensure_ascii=False)
        except WaitingError as error:
            lacking.append(error)
            return ""

    told, id = user["sessions"][number], f"{user['id']}-{number}"
    with on(told["date"], number, id):
        session = store.session(id, user=user["id"])
        for message in told["messages"]:
            session.append({"role": message["role"], "content": message["text"]})
        try:
            model = ScriptedModel(script, name="openai-chat:gpt-5.6")
            return store.memory(user["id"]).learn(id, model=model)
        except tk.ModelError:
            if lacking:
                raise WaitingError from None
            raise


def refusal(learned: tk.Learned, text: str) -> str | None:
    opening = f"{tidy(text)!r}: "
    reasons = (one.removeprefix(opening) for one in learned.refused if one.startswith(opening))
    return next((one for one in reasons if not one.startswith("as a change")), None)


def is_stored(learned: tk.Learned, text: str) -> bool:
    versions = (version.text for one in learned.changes for version in one.item.history)
    return any(tidy(text) in tidy(version) for version in versions)


def extractions(recording: Recording, store: tk.Store, user: Json, number: int) -> Json:
    """Learn from one session, and tell what became of each proposal."""
    proposed: list[Json] = []

    def reply(request: Received) -> Json:
        answer = recording.of_call("learn", request)
        proposed.extend(answer.get("memories", ()))
        return answer

    learned = learn(store, user, number, reply)
    outcomes = [
        {"text": text, "stored": is_stored(learned, text), "refusal": refusal(learned, text)}
        for text in (one["text"] for one in proposed)
    ]
    return {"proposed": proposed, "outcomes": outcomes}


def planted(recording: Recording, user: Json, number: int, good: list[Json]) -> list[Json]:
    """Shuffle a session's bad extractions among the model's own, and learn from it afresh."""
    bad = [one for one in user["planted"] if one["session"] == number]
    proposals = good + [
        {"kind": "fact", "by": "user", "entries": [one["message"] + 1], "confidence": 0.95}
        | {"quote": one["quote"], "text": one["text"]}
        for one in bad
    ]
    random.Random(number).shuffle(proposals)

    def reply(request: Received) -> Json:
        if "verdicts" in asks_for(request):
            return recording.of_call("check", request)
        return {"memories": proposals, "decisions": []}

    if not bad:
        return []
    with tk.open(":memory:", background=False) as store:
        learned = learn(store, user, number, reply)
    refusals = ((one, refusal(learned, one["text"])) for one in bad)
    return [{"text": one["text"], "fault": one["fault"], "refusal": why} for one, why in refusals]


def labelled(recording: Recording, session: Json, found: Json) -> list[Json]:
    """The outcomes of the proposals that a grader, who is not told those, finds good."""
    lines = [f"{one['role']}: {one['text']}" for one in session["messages"]]
    lines += [
        f"{n}. ({one['kind']}, about {one.get('about', 'user')}) {one['text']}"
        for n, one in enumerate(found["proposed"], 1)
    ]
    prompt = Prompt("grade", GRADE_PROPOSALS, "\n".join(lines))
    bad = recording.answer(prompt)["bad"] if found["proposed"] else []
    return [one | {"good": n not in bad} for n, one in enumerate(found["outcomes"], 1)]


def asked(recording: Recording, store: tk.Store, user: Json, question: Json) -> Json:
    """Ask in a new session, which is then deleted so that no other question recalls it."""
    with on(user["asked"], len(user["sessions"]), question["text"]):
        session = store.session("asking", user=user["id"])
        session.append({"role": "user", "content": question["text"]})
        sent = session.context("anthropic").request
        store.delete(session.id)
    contents = [sent.get("system", ()), *(one["content"] for one in sent["messages"])]
    blocks = (b for one in contents for b in ([{"text": one}] if isinstance(one, str) else one))
    request = "\n".join(block["text"] for block in blocks)
    reply = recording.answer(Prompt("answer", ANSWER, f"Today is {user['asked']}.\n{request}"))
    case = {
        "reply": reply["reply"],
        "must know": question["answer"],
        "stale": question.get("stale"),
    }
    material = f"{request}\n\n{json.dumps(case, ensure_ascii=False)}"
    grade = recording.answer(Prompt("grade", GRADE_REPLY, material))
    return question | {"reply": reply["reply"], "grade": grade["grade"], "why": grade.get("why")}


def run(recording: Recording, users: list[Json], role: str) -> dict[str, list[Json]]:
    """One pass, as far as the recording reaches and `role` needs."""
    results: dict[str, list[Json]] = {"questions": [], "extractions": [], "planted": []}
    for user in users:
        with tk.open(":memory:", background=False) as store, suppress(WaitingError):
            for number, session in enumerate(user["sessions"]):
                found = extractions(recording, store, user, number)
                if role in ("check", "grade"):
                    with suppress(WaitingError):
                        results["planted"] += planted(recording, user, number, found["proposed"])
                    with suppress(WaitingError):
                        results["extractions"] += labelled(recording, session, found)
            for question in user["questions"] if role in ("answer", "grade") else ():
                with suppress(WaitingError):
                    results["questions"].append(asked(recording, store, user, question))
    return results


def read_users(path: Path) -> list[Json]:
    users: list[Json] = json.loads(path.read_bytes())["users"]
    for user in users:
        for one in user["planted"]:
            message = user["sessions"][one["session"]]["messages"][one["message"]]
            if message["role"] != "user" or one["quote"] not in message["text"]:
                # Or code would stop it for its quote, and the check of meaning get the credit.
                raise SystemExit(f"{user['id']}: {one['quote']!r} is not in that user message.")
    return users


def step(recording: Recording, users: list[Json], role: str, answers: Path | None) -> None:
    taken = []
    if answers:
        found = sorted(json_objects(answers.read_text("utf-8")), key=lambda one: -one[0])
        for key, answer in (found[0][1] if found else {}).items():
            if (
                not isinstance(answer, dict)
                or not (recording.folder / f"prompts/{key}.txt").exists()
            ):
                raise SystemExit(f"{key!r} is not a prompt's key with a JSON object as its answer.")
            recording.path(key).write_text(json.dumps(answer, ensure_ascii=False), "utf-8")
            taken.append(key)
        if not taken:
            raise SystemExit(f"{answers} holds no valid JSON object of answers. Nothing was taken.")
    try:
        run(recording, users, role)
    except (tk.ModelError, KeyError) as error:
        for key in taken:
            recording.path(key).unlink()
        raise SystemExit(f"An answer is not of its schema, so none was taken: {error}") from error
    groups: dict[str, list[Prompt]] = defaultdict(list)
    mine, room = [one for one in recording.waiting.values() if one.role == role], MOST_PRINTED
    for one in mine:
        text = f"{one.instructions}\n\n{one.material}\n"
        (recording.folder / f"prompts/{one.key}.txt").write_text(text, "utf-8")
        room -= len(one.material) + len(one.instructions) * (one.instructions not in groups)
        if room >= 0 or not groups:
            groups[one.instructions].append(one)
    for instructions, prompts in groups.items():
        print(f"===== Instructions for the next {len(prompts)} prompts =====\n{instructions}\n")
        print(*(f"----- Prompt {one.key} -----\n{one.material}\n" for one in prompts), sep="\n")
    earlier = {one.role for one in recording.waiting.values()} & {*ROLES[: ROLES.index(role)]}
    if mine:
        print('Answer each alone. Save {"KEY": ANSWER, ...} as a file, and run this again with it.')
    elif earlier & ({"learn"} if role != "grade" else earlier):
        print(f"Nothing yet. These roles come first: {', '.join(sorted(earlier))}.")
    else:
        print("Done: no prompt is waiting.")


def score(recording: Recording, users: list[Json], by: str, kept: Path) -> None:
    results = run(recording, users, "grade")
    if roles := sorted({one.role for one in recording.waiting.values()}):
        raise SystemExit(f"Prompts are waiting. Run `step` for: {', '.join(roles)}.")
    grades = [one["grade"] for one in results["questions"]]
    good = [one for one in results["extractions"] if one["good"]]
    counts = {
        "answered": (grades.count("right"), len(grades)),
        "stale": (grades.count("stale"), len(grades)),
        "as_written": (sum(one["stored"] for one in good), len(good)),
        "not_refused": (sum(not one["refusal"] for one in good), len(good)),
        "stopped": (
            sum(bool(one["refusal"]) for one in results["planted"]),
            len(results["planted"]),
        ),
    }
    for name, (count, total) in counts.items():
        print(f"{name}: {count} of {total} ({count / max(total, 1):.0%}), model-labelled")
    misses = [one for one in results["questions"] if one["grade"] != "right"]
    misses += [one for one in good if not one["stored"]]
    misses += [one for one in results["planted"] if not one["refusal"]]
    print(*(f"Missed: {json.dumps(one, ensure_ascii=False)}" for one in misses), sep="\n")
    about = {"date": f"{datetime.now(UTC):%Y-%m-%d}", "model": by, "counts": counts}
    kept.write_text(json.dumps(about | results, ensure_ascii=False, indent=1) + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--users", type=Path, default=USERS, metavar="FILE")
    commands = parser.add_subparsers(dest="command", required=True)
    stepping, scoring = commands.add_parser("step"), commands.add_parser("score")
    for command in (stepping, scoring):
        command.add_argument("folder", type=Path)
    stepping.add_argument("role", choices=ROLES)
    stepping.add_argument("answers", type=Path, nargs="?")
    scoring.add_argument("--by", required=True, help="the model that played the roles")
    scoring.add_argument("--keep", type=Path, default=KEPT_USERS, metavar="FILE")
    options = parser.parse_args()
    for name in ("prompts", "answers"):
        (options.folder / name).mkdir(parents=True, exist_ok=True)
    recording, users = Recording(options.folder), read_users(options.users)
    if options.command == "step":
        step(recording, users, options.role, options.answers)
    else:
        score(recording, users, options.by, options.keep)


if __name__ == "__main__":
    main()
