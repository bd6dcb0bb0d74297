"""Tools that are marked again or partly applied, and settings that are checked before any write."""

from functools import partial

import pytest

import threadkeep as tk
from tests.agent.kit import calling, scripted, told
from threadkeep._agent.tools.functions import PreparedTool
from threadkeep.testing import ScriptedModel


@tk.tool(approval=True)
def refund(amount: int, shop: str = "a"):
    return f"refunded {amount}"


@pytest.mark.parametrize(
    ("tool", "stop"),
    [
        (tk.tool(refund, name="pay"), "pending"),
        (tk.tool(partial(refund, shop="b"), name="pay"), "pending"),
        (tk.tool(refund, name="pay", approval=False), "finished"),
    ],
)
def test_a_tool_keeps_its_need_for_approval_unless_told_otherwise(session, tool, stop):
    assert scripted([calling("pay", amount=5), "Done."], tool).run(session, "Go.").stop == stop


def test_partials_of_one_function_do_not_share_cached_results(session):
    def price(shop: str):
        return f"price at {shop}"

    for shop in ("a", "b"):
        tool = tk.tool(partial(price, shop), name="price", cache=60)
        agent = scripted([calling("price"), "Done."], tool)
        agent.run(session, "Go.")
    assert told(agent) == ["price at a", "price at b"]


def test_a_tool_that_changes_its_argument_does_not_change_the_call(session):
    def drain(items):
        items.clear()

    events = list(scripted([calling("drain", items=[1]), "Done."], drain).stream(session, "Go."))
    assert [e.arguments for e in events if e.name] == [{"items": [1]}] * 2


@pytest.mark.parametrize(("model", "system"), [({}, 5), ({"window": 500, "max_output": 500}, None)])
def test_settings_that_allow_no_request_store_nothing(session, model, system):
    with pytest.raises(tk.InputError):
        tk.Agent(ScriptedModel(**model), system=system).run(session, "Go.")
    assert session.head == 0


class Shop:
    def __init__(self, name):
        self.client = {"settings": [name], "connection": object()}

    def price(self):
        return self.client["settings"][0]

    __call__ = price


@pytest.mark.parametrize(
    "make",
    [
        lambda name: lambda: name,
        lambda name: Shop(name).price,
        Shop,
        lambda name: partial(Shop.price, Shop(name)),
    ],
)
def test_tools_share_cached_results_only_if_they_hold_the_same(session, make):
    for name in ("a", "b", "a"):
        agent = scripted([calling("price"), "Done."], tk.tool(make(name), name="price", cache=60))
        agent.run(session, "Go.")
    assert told(agent) == ["a", "b", "a"]
    first, again = (PreparedTool(tk.tool(make("a"), name="price", cache=60)) for _ in range(2))
    assert first.identity == again.identity
