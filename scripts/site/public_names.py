"""A Griffe extension that makes the reference show what tests/surface counts as public."""

import runpy
from pathlib import Path
from typing import Any

import griffe

import threadkeep as tk

surface = runpy.run_path(str(Path(__file__).parents[2] / "tests" / "surface" / "python.py"))


class PublicNames(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        is_plumbing = obj.name.startswith("__") and obj.name not in surface["PROTOCOLS"]
        if is_plumbing or obj.name.startswith("test_"):
            obj.public = False

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        pkg.exports = list(tk.__all__)  # computed at import, so Griffe cannot read it
        for name, lazy in surface["ON_REQUEST"].items():
            pkg.modules_collection[name].exports += lazy
        for name in tk.__all__:
            if isinstance(cls := getattr(tk, name), type):
                shown = pkg[name].final_target
                # A record that only a field leads to is shown inside the class that has the field.
                for _way, record in surface["records_in"](cls):
                    path = f"{record.__module__}.{record.__qualname__}"
                    shown.set_member(record.__name__, alias := griffe.Alias(record.__name__, path))
                    alias.public = True
                    hide_constructor(alias.final_target)
                if not surface["is_made_by_callers"](cls):
                    hide_constructor(shown)
        for name in surface["MODULES"][1:]:
            for member in pkg.modules_collection[name].members.values():
                if member.name in surface["ONLY_RECEIVED"]:
                    hide_constructor(member.final_target if member.is_alias else member)


def hide_constructor(cls: Any) -> None:
    """Callers only receive this class, so its arguments are no promise."""
    cls.set_member("__init__", griffe.Function("__init__"))
    cls["__init__"].public = False
