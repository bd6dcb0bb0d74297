"""A session with most kinds of entry."""

from datetime import UTC, datetime
from decimal import Decimal

import threadkeep as tk
from tests.agent.kit import Bank, calling, scripted
from tests.delegation.kit import helper

EVERYTHING = tk.Permissions(tools=["*"], read=["*"], write=["*"], commands=["*"], network=True)


def fill(store):
    session = store.session("main", user="mina")
    session.restrict(EVERYTHING)
    session.replace(session.pin("Be brief."), "Be kind.")
    session.note("decision", "Use AB-1234.", reason="It is cheap.", sources=[1, "a.py:1-2"])
    session.state["cart"] = {"at": datetime(2026, 1, 1, tzinfo=UTC), 1: (Decimal(2), {3})}
    session.state["large"] = "long " * 1000
    session.replace(
        session.append({"role": "user", "content": "Hi."}), {"role": "user", "content": "Hello."}
    )
    session.withdraw(session.append({"role": "assistant", "content": "Oops."}))
    tools = Bank().tools
    child, _ = helper([calling("refund", amount=9)], *tools)
    script = [calling("mail", to="jun"), calling("helper", task="Refund.")]
    scripted(script, child, *tools).run(session, "Refund order AB-1234.")
    session.fork("branch", at=8)
    return session
