import random
import shutil
import subprocess
from pathlib import Path

import pytest

import threadkeep as tk
from tests.agent.kit import Crash, calling, drive, scripted, told
from tests.delegation.kit import ALLOWED, refusals
from threadkeep._agent.tools.shell import words_of
from threadkeep.testing import Reply, ToolCall

OUTSIDE = [
    *("tests/a.py", "src2/a", "src/../tests/a", "..", "", "/srv/a", "~/a", "src/a\0"),
    *("src/out/a", "src/dangling", "src/out/../a", "src/in/../../a", "src/loop/../out/a"),
]
NOT_PLAIN = [
    *("pytest; ls", "pytest && ls", "pytest | cat", "pytest &", "pytest\nls", "pytest > a"),
    *("pytest 2>a", "pytest <a", "pytest <(ls)", "pytest $(ls)", 'pytest "$(ls)"', "pytest `ls`"),
    *("pytest $X", "pytest #'\nls #'", "pytest 'a", "pytest \\'; ls \\'", "pytest\\\n2"),
]


@pytest.mark.parametrize(
    ("tool", "what", "words"),
    [
        ("unlisted", "", "not among those allowed"),
        ("vague", "", "does not declare"),
        ("fetch", "", "network"),
        ("read", "README.md", "paths to read"),
        ("read", ["src"], "is not known"),
        *(("write", path, "paths to write") for path in OUTSIDE),
        *(("run", line, "one plain command") for line in NOT_PLAIN),
        *(
            ("run", line, "starts with none")
            for line in ("git push", "git", "pytest2", "A=1 pytest", "", "*", ["git diff"])
        ),
    ],
)
def test_a_call_beyond_the_permissions_is_refused_and_logged(session, shop, tool, what, words):
    session.restrict(ALLOWED)
    agent = scripted([calling(tool, what=what), "Sorry."], *shop.tools)
    assert agent.run(session, "Go.").text == "Sorry."
    [logged] = refusals(session)
    assert (logged["name"], logged["arguments"], shop.done) == (tool, {"what": what}, [])
    assert words in logged["refused"]
    assert logged["refused"] in told(agent)[0]


def test_calls_within_them_run(session, shop, way):
    session.restrict(ALLOWED)
    paths = [
        "src/new/a.py",
        "./tests/../src/a",
        "src/in/a",
        "src/한글.py",
        str(Path("src").resolve()),
    ]
    lines = ["pytest", " git  diff --stat\n", "pytest -k 'a; $(b)' \"c|d\" e#f", ["pytest", ";"]]
    calls = [("read", "tests"), *(("write", p) for p in paths), *(("run", c) for c in lines)]
    reply = Reply(calls=[ToolCall(tool, {"what": what}) for tool, what in calls])
    drive(way, scripted([reply, "Done."], *shop.tools, max_parallel=1), session, "Go.")
    assert shop.done == calls


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_a_line_that_passes_means_the_same_to_a_real_shell(tmp_path):
    chance, pieces = random.Random(6), [*"'''\"\"\\\\  \t\n#;&|<>()$`a", "b", "가"]
    lines, expected = [], []
    while len(lines) < 500:
        line = "show x " + "".join(chance.choices(pieces, k=chance.randint(3, 9)))
        try:
            expected.append("".join(f"[{word}]" for word in words_of(line)[1:]))
        except tk.PermissionsError:
            continue
        lines.append(line)
    script = "show() { printf '[%s]' \"$@\"; printf @; }\n" + "\n".join(lines)
    shown = subprocess.check_output(["sh"], input=script, text=True, cwd=tmp_path)
    # A backslash that shlex keeps before $ or ` in double quotes changes no word's bounds.
    assert shown.replace("\\", "") == "@".join([*expected, ""]).replace("\\", "")


def test_edited_arguments_and_later_restrictions_bind_an_approved_call(session, shop, caplog):
    session.restrict(ALLOWED)
    calls = [ToolCall("write", {"what": path}) for path in ("src/a", "src/b", "src/deep/c", "x")]
    agent = scripted([Reply(calls=calls), "Done."], tk.tool(shop.write, approval=True))
    first, second, third = agent.run(session, "Go.").pending
    session.approve(first, arguments={"what": "secret.txt"})
    session.approve(second)
    session.approve(third)
    session.restrict({"tools": ["write"], "write": ["src/deep"]})
    agent.resume(session)
    assert shop.done == [("write", "src/deep/c")]
    assert [one["arguments"]["what"] for one in refusals(session)] == ["x", "secret.txt", "src/b"]
    assert caplog.text.count("Refused a call") == 3
    assert "secret.txt" not in caplog.text


def test_a_symlink_made_by_an_earlier_call_of_the_reply_is_seen(session, shop, way):
    @tk.tool(name="run", touches=tk.Touches(write=["src"]))
    def link():
        Path("src/fresh").symlink_to("../tests")

    session.restrict(ALLOWED)
    reply = Reply(calls=[ToolCall("run"), ToolCall("write", {"what": "src/fresh/a"})])
    drive(way, scripted([reply, "Done."], link, shop.write, max_parallel=1), session, "Go.")
    assert (shop.done, len(refusals(session))) == ([], 1)


def test_narrowing_to_a_symlink_does_not_widen(session, shop):
    session.restrict(ALLOWED)
    session.restrict({"tools": ["write"], "write": ["src/out"]})
    scripted([calling("write", what="src/out/a"), "Done."], shop.write).run(session, "Go.")
    assert (shop.done, len(refusals(session))) == ([], 1)


def test_a_packets_permissions_bind_its_successor(store, session, shop):
    session.append({"role": "user", "content": "Fix it."})
    successor = store.resume(session.handover(permissions=ALLOWED), "next")
    script = [calling("write", what="tests/a"), calling("write", what="src/a"), "Done."]
    scripted(script, *shop.tools).run(successor, "Go on.")
    assert (shop.done, len(refusals(successor))) == ([("write", "src/a")], 1)


@pytest.mark.parametrize("network", [False, True])
def test_only_allowed_tools_are_offered(session, shop, network):
    session.restrict({"tools": ["read", "web_search"], "network": network})
    agent = scripted(["Hi."], *shop.tools, {"type": "web_search_20250305", "name": "web_search"})
    agent.run(session, "Go.")
    offered = [tool["name"] for tool in agent.model.requests[-1].body["tools"]]
    assert sorted(offered) == ["read", "read_result", *["web_search"] * network]


def test_the_built_in_tools_are_declared(session):
    session.restrict({"tools": ["take_note", "search_history"]})
    script = [calling("take_note", kind="step", text="A."), calling("search_history", query="a")]
    scripted([*script, "Done."], tk.take_note, *tk.memory_tools()).run(session, "Go.")
    assert (refusals(session), len(session.notes())) == ([], 1)


def test_a_started_call_that_may_not_run_again_keeps_its_unknown_outcome(session):
    @tk.tool(idempotent=True)
    def sync():
        raise Crash

    agent = scripted([calling("sync")], sync)
    with pytest.raises(Crash):
        agent.run(session, "Go.")
    session.restrict(tk.Permissions())
    assert [one.status for one in agent.resume(session).pending] == ["outcome_unknown"]


def test_the_budget_outlasts_a_resume_and_a_fork(session, shop, way):
    anything = {name: ["*"] for name in ("tools", "read", "write", "commands")}
    session.restrict({**anything, "network": True, "budget": 2_000})
    agent = scripted(lambda _: calling("vague"), *shop.tools)
    assert drive(way, agent, session, "Go.").stop == "token_limit"
    usage, asked = session.usage().usage, len(agent.model.requests)
    assert 1_000 < usage.input + usage.output <= 2_000
    assert len(shop.done) == asked
    assert agent.resume(session).stop == agent.resume(session.fork("b")).stop == "token_limit"
    assert len(agent.model.requests) == asked


@pytest.mark.parametrize(
    "make",
    [
        lambda: tk.Touches(read="src"),
        lambda: tk.Touches(write=[3]),
        lambda: tk.Touches(commands=[None]),
        lambda: tk.Touches(network="no"),
        lambda: tk.tool(touches={"read": []}),
        lambda: scripted([], tk.tool(lambda a: a, name="f", touches=lambda b: tk.Touches())),
    ],
)
def test_a_bad_declaration_is_named(make):
    with pytest.raises(tk.InputError, match=r"[Tt]ouches"):
        make()
