"""The caller's side of a request. It is logged whenever it changes."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from os.path import commonprefix
from typing import Annotated, Any

import msgspec

from threadkeep._context.entries import Scale
from threadkeep._context.policy import Policy, from_settings, settings
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log.calls.billing import cache_minutes
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.convert import convert_tools
from threadkeep._messages.record import Record, to_record
from threadkeep._models.profile import ModelProfile, default_budget, request_rules
from threadkeep._plain import Json, plain
from threadkeep._providers.base import Format
from threadkeep._providers.parts import to_json
from threadkeep._providers.profile import Rules
from threadkeep._providers.reduction import require_support
from threadkeep._providers.registry import FORMATS, format_named
from threadkeep._storage.codec import pack
from threadkeep._storage.database import damaged

_NAMED_TOOLS = 8  # in each part of a reason

# Settings that decide what is left out. A change to one invalidates the reduction.
_STEP_SETTINGS = (
    "offload",
    "offload_over",
    "clear_results",
    "clear_inputs",
    "keep_tools",
    "drop_turns",
    "window",
)
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]+")


@dataclass(frozen=True)
class Inputs:
    """The format, system prompt, tools, model and policy of a request, as they are logged."""

    format: Format
    system: str | list[Json] | None
    tools: Any
    model: str | None
    rules: Rules
    budget: int
    settings: Json
    own_counter: bool

    @property
    def compacts_json(self) -> bool:
        """It is logged even at its default, so that a history sent verbatim stays so until then."""
        return bool(self.settings.get("compact_json"))

    @property
    def cache_minutes(self) -> int | None:
        cache, rules = self.settings.get("cache"), self.rules
        return cache_minutes(self.format, cache, rules.cache_markers, rules.cache_long)

    def system_record(self, *, logged: bool = True) -> Record | None:
        if self.system is None:
            return None
        return to_record(
            {"role": "system", "content": self.system},
            "system",
            self._system_format(),
            logged=logged,
        )

    def _system_format(self) -> Format | None:
        blocks = self.system if isinstance(self.system, list) else []
        typed = blocks and all(isinstance(b, dict) and b.get("type") == "text" for b in blocks)
        return self.format if typed and self.format.takes_plain_text else None

    def policy(self) -> Policy:
        return from_settings(self.budget, {"compact_json": False, **self.settings})

    def body(self) -> Json:
        return {**vars(self), "format": self.format.name, "rules": asdict(self.rules)}


@dataclass(frozen=True, slots=True)
class RequestSpec:
    """A request as the caller asked for it."""

    inputs: Inputs
    policy: Policy
    profile: ModelProfile | None
    # The provider found the request too long: cut its history to this share, whatever we count.
    shrink_to: float | None = None
    thinking_refused: bool = False  # the provider found it bound to another prefix
    # Given if the policy's budget is a default of ours, which may grow until this much is left.
    reply_room: int | None = None


class _StoredInputs(msgspec.Struct):
    format: str
    system: str | list[Json] | None
    tools: list[Json] | Json | None
    model: Annotated[str, msgspec.Meta(pattern=r"\S")] | None
    rules: Rules
    budget: int
    settings: Json
    own_counter: bool


class InputsChange(msgspec.Struct, frozen=True):
    """What a change of inputs does to the request. It is decided once, and logged beside them."""

    moved: str | None  # why the prefix moves, if it does
    thinking_from: int
    scale: Scale
    first: bool = False
    # Estimated tokens added and removed, if the provider's last count says anything of the rest.
    swapped: tuple[int, int] | None = None


def draft_inputs(inputs: Inputs, change: InputsChange) -> Draft:
    # Packed apart, so that reading past an old change does not load its prompt and tools.
    return Draft(
        Kind.INPUTS, pack([msgspec.to_builtins(change), pack(inputs.body())]), EntryIndex.INPUTS
    )


def read_change(reader: Reader, entry: Entry) -> InputsChange:
    with _legible(reader, entry):
        return msgspec.convert(reader.body(entry)[0], InputsChange)


def read_inputs(reader: Reader, entry: Entry) -> Inputs:
    """Read logged inputs. They are damaged unless they pass the checks that they first passed."""
    with _legible(reader, entry):
        body = reader.value(entry, reader.body(entry)[1])
        stored = msgspec.convert(body, _StoredInputs)
        if "cache_markers" not in body["rules"]:  # every version has logged it
            raise ValueError("its rules lack cache_markers")
        inputs = Inputs(**{**msgspec.structs.asdict(stored), "format": format_named(stored.format)})
        inputs.policy()
        inputs.system_record()
        read_tools(inputs.tools, inputs.format, inputs.rules.any_tools)
        return inputs


@contextmanager
def _legible(reader: Reader, entry: Entry) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError) as error:
        if isinstance(error, NotFoundError):  # pruned meanwhile
            raise
        what = f"{reader.name} has unreadable inputs at entry {entry.seq} ({error!s:.200})"
        raise damaged(what) from error


def last_inputs(reader: Reader) -> Inputs | None:
    entry = reader.latest(EntryIndex.INPUTS)
    return read_inputs(reader, entry) if entry else None


def repeat_spec(inputs: Inputs | None, count_tokens: Callable[[str], int] | None) -> RequestSpec:
    """The spec that repeats the last request, whose inputs these are."""
    if inputs is None:
        raise InputError(
            "No request had been built at that point, so there is no format to repeat. "
            "Name one, as in context('anthropic')."
        )
    policy = replace(inputs.policy(), count_tokens=count_tokens)
    return RequestSpec(inputs, policy, ModelProfile(inputs.model) if inputs.model else None)


def gather(
    format: Format,
    system: object,
    tools: object,
    profile: ModelProfile | None,
    policy: Policy,
    any_tools: bool = False,
) -> Inputs:
    """Check the caller's arguments, and put them in the form that is logged."""
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be a threadkeep.Policy, not {type(policy).__name__}.")
    if system is not None and not isinstance(system, str | list | tuple):
        given = plain(system, "system")
        system = next(filter(None, (known.system_blocks(given) for known in FORMATS)), system)
    if system is not None and not isinstance(system, str | list | tuple):
        raise InputError("system must be a string, or a list of blocks as the provider takes them.")
    if policy.budget and profile and profile.window and policy.budget > profile.window:
        raise InputError(
            f"The budget of {policy.budget:,} tokens is over {profile.name}'s window of "
            f"{profile.window:,}. Lower it, leaving room for the reply."
        )
    if policy.provider:
        require_support(policy.provider, format)
    rules = request_rules(format.name, profile, policy.budget)
    inputs = Inputs(
        format,
        plain(system, "system"),
        read_tools(tools, format, any_tools),
        profile.name if profile else None,
        replace(rules, any_tools=True) if any_tools else rules,
        policy.budget or default_budget(profile),
        {**settings(policy), "compact_json": policy.compact_json},
        policy.count_tokens is not None,
    )
    if not isinstance(system, str):
        inputs.system_record(logged=False)
    return inputs


def why_moved(old: Inputs, new: Inputs) -> str | None:
    """Why a change of inputs moves the prefix, in words, or None if it does not."""
    reasons = []
    if old.format is not new.format:
        reasons.append(f"the format changed from {old.format.name} to {new.format.name}")
    elif old.tools != new.tools:
        reasons.append(_tools_change(old, new))
    if old.system != new.system:
        reasons.append(_system_change(old, new))
    if old.model != new.model:
        reasons.append(f"the model changed from {old.model} to {new.model}")
    elif old.format is new.format and old.rules != new.rules:
        reasons.append("the model's profile changed")
    if old.compacts_json != new.compacts_json:
        reasons.append(f"compact_json was turned {'on' if new.compacts_json else 'off'}")
    return "; ".join(reasons) or None


def first_moved(reason: str) -> str:
    """The input that a reason from why_moved() names first. It quotes none of its text."""
    openings = {"the tools": "tools", "the system prompt": "system", "the model changed": "model"}
    return next((name for said, name in openings.items() if reason.startswith(said)), "inputs")


def swapped_tokens(old: Inputs, new: Inputs) -> tuple[int, int] | None:
    """What a change of system prompt or tools adds and removes. None if more has changed."""
    if old.rules != new.rules or old.compacts_json != new.compacts_json:
        return None
    if (old.system is None) != (new.system is None):
        return None
    added = removed = 0
    for pair in ((old.system, new.system), (old.tools, new.tools)):
        before, after = (one if isinstance(one, str) else to_json(one) for one in pair)
        start = _shared(before, after)
        end = _shared(before[start:][::-1], after[start:][::-1])
        removed += text_tokens(before[start : len(before) - end])
        added += text_tokens(after[start : len(after) - end])
    return (added, removed) if bool(old.tools) == bool(new.tools) else None


def allows_more(old: Inputs, new: Inputs) -> bool:
    """Whether what was left out under `old` might be wanted under `new`."""
    steps_differ = any(old.settings.get(k) != new.settings.get(k) for k in _STEP_SETTINGS)
    return steps_differ or new.budget > old.budget


def _shared(before: str, after: str) -> int:
    """The length of the opening that they have in common."""
    return len(commonprefix([before, after]))  # noqa: RUF071 (these are texts, not paths)


def _system_change(old: Inputs, new: Inputs) -> str:
    before, after = ((r.message.text if (r := i.system_record()) else "") for i in (old, new))
    if before == after or not before or not after:
        return "the system prompt changed"
    at = _shared(before, after)
    excerpt = slice(max(at - 20, 0), at + 20)
    return (
        f"the system prompt changed at character {at}, from {before[excerpt]!r} to "
        f"{after[excerpt]!r} (text that varies, such as a clock, belongs in a user message)"
    )


def _tools_change(old: Inputs, new: Inputs) -> str:
    before, after = _by_name(old), _by_name(new)
    was, now = [n for n in before if n in after], [n for n in after if n in before]
    found = []
    groups = {"added": after.keys() - now, "removed": before.keys() - was}
    if members := [f"{verb} {_some(sorted(names))}" for verb, names in groups.items() if names]:
        found.append(f"the set ({' and '.join(members)})")
    if edited := [name for name in now if before[name] != after[name]]:
        found.append(f"the definition of {_some(edited)}")
    if moved := [(a, b) for a, b in zip(was, now, strict=True) if a != b]:
        first, second = map(_some, zip(*moved, strict=True))
        found.append(f"the order (from {first} to {second}; give them in a fixed order)")
    return f"the tools changed: {', and '.join(found) or 'their settings or cache markers'}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_TOOLS
    return ", ".join(names[:_NAMED_TOOLS]) + (f" and {more} more" if more > 0 else "")


def _by_name(inputs: Inputs) -> Json:
    named = {}
    for tool in listed_tools(inputs.tools):
        if read := inputs.format.read_tool(tool):
            named[read.name] = tool
        elif not (inputs.format.takes_tool_config and inputs.format.marker in tool):
            # The provider's own. Converse wraps one in an object whose only key is its kind.
            label = tool.get("name") or tool.get("server_label") or tool.get("type")
            named[str(label or next(iter(tool)))] = tool
    return named


def read_tools(given: object, format: Format, any_tools: bool) -> Any:
    """The tools in `format`, or None. They are checked and never repaired: calls depend on them."""
    tools = None if given is None else convert_tools(plain(given, "tools"), format)
    longest, names = format.longest_tool_name, set()
    for index, tool in enumerate(() if any_tools else listed_tools(tools)):
        if (function := format.read_tool(tool)) is None:
            if not format.is_hosted_tool(tool):
                raise InputError(
                    f"tools[{index}] is not a tool that {format.name} takes. A function needs a "
                    "name and a schema, as in {'name': 'look', 'input_schema': {'type': 'object'}}."
                )
        elif (
            not _TOOL_NAME.fullmatch(name := function.name) or len(name) > longest or name in names
        ):
            raise InputError(
                f"tools[{index}] is named {name!r:.80}. Give each tool a name of its own, of up to "
                f"{longest} ASCII letters, digits, '_' and '-'."
            )
        else:
            names.add(name)
    return tools


def listed_tools(tools: Any) -> list[Json]:
    found: list[Json] = tools["tools"] if isinstance(tools, dict) else tools or []
    return found
