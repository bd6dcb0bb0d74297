"""A state value comes back with its type, or saving it fails and names the field."""

import enum
from collections import OrderedDict, namedtuple
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import threadkeep as tk
from tests.histories import user

VALUES = {
    "nul \0 and \ud800": {"\0\udfff": "\0\ud800"},
    "": None,
    "numbers": [True, 1, 1.0, -(2**200), float("nan"), Decimal("1.10")],
    "collections": [(1, (2,)), {3}, frozenset({(4,)}), {1: "a", (2, 3): "b", None: b"\0"}],
    "times": [date(2024, 2, 29), time(9, 30), timedelta(-1, 2, 3), datetime(2024, 1, 1)],
    "zoned": datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    "id": UUID(int=7),
    "large": ("가" * 5000, [{"n": n} for n in range(2000)]),
    "k" * 10_000: "a long key",
}


class Colour(enum.StrEnum):
    RED = "red"


def test_values_keep_their_types_across_a_restart(store_url):
    with tk.open(store_url) as store:
        store.session("s").state.update(VALUES)
    with tk.open(store_url) as store:
        assert repr(dict(store.session("s").state)) == repr(VALUES)


_LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.decimals(allow_nan=False)
    | st.binary()
    | st.datetimes()
    | st.text(st.characters(exclude_categories=()))
)


@given(st.recursive(_LEAVES, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(_LEAVES, v)))
def test_any_nesting_of_them_comes_back(value):
    with tk.open(":memory:") as store:
        store.session("s").state["key"] = value
        assert repr(store.session("s").state["key"]) == repr(value)


@pytest.mark.parametrize(
    "value", [Colour.RED, object(), OrderedDict(), namedtuple("Point", "x")(1), bytearray(), print]
)
def test_another_type_is_refused_by_field_and_nothing_is_saved(session, value):
    place = rf"state\['order'\]\.items\[1\] is a {type(value).__name__}"
    with pytest.raises(tk.InputError, match=place):
        session.state.update(fine=1, order={"items": [0, value]})
    assert session.head == 0


@pytest.mark.parametrize("bad", [{1: "a"}, 5, ["abc"]])
def test_keys_are_strings_given_as_a_mapping(session, bad):
    with pytest.raises(tk.InputError):
        session.state.update(bad)


def test_it_behaves_as_a_dict(session):
    steps = [
        lambda d: d.update({"a": 1, "b": None}, c=[3], d=4, e=5),
        lambda d: (d.setdefault("b", 9), d.setdefault("f", 6), d.get("b", 9), d.get("z", 9)),
        lambda d: (d.pop("a"), d.pop("a", None), d.popitem(), "b" in d, "a" in d, len(d)),
        lambda d: d.__delitem__("d"),
        lambda d: (list(d.keys()), list(d.values()), list(d.items())),
        lambda d: d.clear(),
    ]
    model = {}
    for step in steps:
        assert step(session.state) == step(model)
        assert session.state == model
    state = session.state
    for missing in (
        lambda: state["a"],
        lambda: state.pop("a"),
        lambda: state.__delitem__("a"),
        state.popitem,
    ):
        with pytest.raises(KeyError) as error:
            missing()
        assert isinstance(error.value, tk.ThreadkeepError)


def test_a_read_is_a_copy_and_the_model_never_sees_it(session):
    session.state["secret"] = ["hidden"]
    session.state["secret"].append("lost")
    assert session.state["secret"] == ["hidden"]
    session.append(user("hi"))
    assert "hidden" not in str(session.context("anthropic").request)


@pytest.mark.every_backend
def test_modify_is_asked_again_when_another_writer_comes_between(any_store):
    mine, theirs = any_store.session("s").state, any_store.session("s").state
    seen = []

    def add_one(value):
        seen.append(value)
        theirs.setdefault("count", 10)
        return value + 1

    assert mine.modify("count", add_one, default=0) == theirs["count"] == 11
    assert seen == [0, 10]
