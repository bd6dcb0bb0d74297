import json

import pytest

import threadkeep as tk
from threadkeep._log.permissions import narrowed

PARENT = tk.Permissions(
    tools=["read", "run"],
    read=["."],
    write=["src", "/srv/out"],
    commands=["git diff", "pytest"],
    budget=1000,
)


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"tools": ["read"], "budget": 10},
        {"read": ["src/a.py", "docs/../tests/"]},
        {"write": ["./src/app", "/srv/out/a"]},
        {"commands": ["pytest  -q", "git diff --stat"]},
    ],
)
def test_narrower_permissions_are_granted(wanted):
    assert narrowed(PARENT, wanted) == tk.Permissions(**{"budget": 1000, **wanted})


@pytest.mark.parametrize(
    "wanted",
    [
        {"tools": ["delete"]},
        {"tools": ["*"]},
        *({"read": [path]} for path in ("..", "a/../../b", "/etc", "~/.ssh", "C:\\x", "*")),
        *({"write": [path]} for path in (".", "src2", "src/../tests", "src\\..\\x", "srv/out")),
        *({"commands": [words]} for words in ("git", "git push", "pytest2", "pytest;ls")),
        {"network": True},
        {"budget": 1001},
    ],
)
def test_wider_permissions_are_refused(wanted):
    with pytest.raises(tk.PermissionsError, match="only be narrowed"):
        narrowed(PARENT, wanted)


@pytest.mark.parametrize(
    "given",
    [
        {"tools": "read"},
        {"tools": [""]},
        {"read": ["src/*.py"]},
        {"commands": ['echo "a']},
        {"network": "no"},
        {"budget": -1},
        {"paths": []},
    ],
)
def test_malformed_permissions_are_refused(given):
    with pytest.raises(tk.InputError):
        tk.Permissions.from_dict(given)


def test_the_json_form_comes_back_the_same():
    assert tk.Permissions.from_dict(json.loads(json.dumps(PARENT.to_dict()))) == PARENT


def test_permissions_follow_a_session_and_only_narrow(store, session):
    assert session.permissions() is None
    session.restrict(PARENT)
    head = session.head
    assert session.restrict(PARENT) == session.fork("branch").permissions() == PARENT
    packet = session.handover(permissions={"tools": ["read"]})
    for widen in (
        lambda: session.restrict({"network": True}),
        lambda: session.handover(permissions={"network": True}),
        lambda: store.resume(packet, "next", permissions={"tools": ["run"]}),
    ):
        with pytest.raises(tk.PermissionsError):
            widen()
    assert session.head == head
    successor = store.resume(packet, "next")
    assert successor.permissions() == tk.Permissions(tools=["read"], budget=1000)
    assert successor.handover().permissions == successor.permissions()


def test_permissions_that_allow_nothing_are_not_lost(store, session):
    packet = tk.Packet.from_json(session.handover(permissions=tk.Permissions()).to_json())
    assert store.resume(packet, "next").permissions() == tk.Permissions()
