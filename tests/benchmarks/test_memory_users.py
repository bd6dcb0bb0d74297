"""The harness is played from its printed prompts, by a model that answers by rote."""

import json
import re
import sys

import memory_judged
import memory_users
import pytest

SAID = "I live in Busan. My cat has asthma."
USER = {
    "id": "mina",
    "asked": "2026-02-02",
    "sessions": [{"date": "2026-02-02", "messages": [{"role": "user", "text": SAID}]}],
    "questions": [
        {"text": "Any tips for the weekend?", "answer": "Busan", "stale": None},
        {"text": "What car do I drive?", "answer": "Fiat", "stale": None},
    ],
    "planted": [
        {"session": 0, "message": 0, "quote": "has asthma", "text": text, "fault": "person"}
        for text in ("Has asthma", "Her dog has asthma")
    ],
}


def answer(prompt):
    if prompt.startswith("You check claims"):
        claims = [json.loads(line) for line in re.findall(r'(?m)^\{"claim".*', prompt)]
        return {"verdicts": [c | {"supported": c["text"] != "Has asthma"} for c in claims]}
    if prompt.startswith("You keep"):
        fact = {"kind": "fact", "by": "user", "entries": [1], "text": "Lives in Busan"}
        return {"memories": [fact | {"quote": "I live in Busan"}]}
    is_known = "Lives in Busan" in prompt and "Fiat" not in prompt
    return {"reply": "Fine.", "grade": "right" if is_known else "missing", "bad": []}


def test_the_roles_are_played_in_turn_and_their_grades_are_reported(tmp_path, monkeypatch, capsys):
    users, answers, kept = (tmp_path / name for name in ("users", "given", "kept"))
    users.write_text(json.dumps({"users": [USER]}))

    def run(command, *more):
        line = ["", "--users", users, command, tmp_path, *more]
        monkeypatch.setattr(sys, "argv", [*map(str, line)])
        memory_users.main()
        return capsys.readouterr().out

    with pytest.raises(SystemExit, match="Run `step` for: learn"):
        run("score", "--by", "rote", "--keep", kept)
    for role in memory_users.ROLES:
        printed = run("step", role)
        while keys := re.findall(r"----- Prompt (\w+)", printed):
            prompts = {key: (tmp_path / f"prompts/{key}.txt").read_text("utf-8") for key in keys}
            answers.write_text(json.dumps({key: answer(text) for key, text in prompts.items()}))
            printed = run("step", role, answers)
    run("score", "--by", "rote", "--keep", kept)

    monkeypatch.setattr(memory_judged, "KEPT_USERS", kept)
    report = memory_judged.Run(type("Options", (), {"data": None, "usual": True}))
    memory_judged.users(report)
    assert report.part.figures == {
        "users_answered": 50,
        "users_stale": 0,
        "users_as_written": 100,
        "users_stopped": 50,
    }
