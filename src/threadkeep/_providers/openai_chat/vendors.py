"""Rewrites a Chat Completions request as its model's profile asks."""

from itertools import takewhile

from threadkeep._plain import Json
from threadkeep._providers.openai_shared.profile import REASONING_KEYS
from threadkeep._providers.profile import Rules

# What Google documents for a call that Gemini did not make.
_NO_SIGNATURE = "skip_thought_signature_validator"


def fit(messages: list[Json], rules: Rules) -> list[Json]:
    """The messages, which are changed in place, as the model takes them."""
    fitted: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            _fit_reply(message, rules)
        elif message["role"] == "developer" and not rules.developer_role:
            message["role"] = "system"
        follows_result = fitted and fitted[-1]["role"] == "tool"
        if rules.reply_after_results and follows_result and message["role"] == "user":
            fitted.append({"role": "assistant", "content": "OK"})
        fitted.append(message)
    return _with_one_system(fitted) if rules.one_system else fitted


def _fit_reply(reply: Json, rules: Rules) -> None:
    calls = reply.get("tool_calls") or []
    if (taken := rules.thinking_keys) is not None:
        for holder in (reply, *calls):
            for key in holder.keys() & {*REASONING_KEYS, "extra_content"}.difference(taken):
                del holder[key]
        if "thinking" not in taken and type(reply["content"]) is list:
            said = [block for block in reply["content"] if block["type"] != "thinking"]
            reply["content"] = said or (None if calls else "")
    if calls and rules.needs_thinking and reply.keys().isdisjoint(REASONING_KEYS):
        reply["reasoning_content"] = ""
    if calls and rules.signs_calls:
        calls[0].setdefault("extra_content", {"google": {"thought_signature": _NO_SIGNATURE}})


def _with_one_system(messages: list[Json]) -> list[Json]:
    leading = [m["content"] for m in takewhile(lambda m: m["role"] == "system", messages)]
    if len(leading) < 2:
        return messages
    texts = (c if type(c) is str else "\n".join(b.get("text", "") for b in c) for c in leading)
    return [{"role": "system", "content": "\n\n".join(texts)}, *messages[len(leading) :]]
