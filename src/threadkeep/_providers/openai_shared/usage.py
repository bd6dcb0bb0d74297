"""Reads what a response of OpenAI's two APIs, or of a server like them, says that it used."""

import math
from collections import Counter

from threadkeep._plain import Json
from threadkeep._providers.fields import as_list, count, text_at
from threadkeep._providers.parts import Usage
from threadkeep._providers.usage import counted, tier_of


def read_usage(response: Json, prompt_key: str, output_key: str) -> Usage | None:
    usage, groq = response.get("usage"), response.get("x_groq")
    if not isinstance(usage, dict) and isinstance(groq, dict):
        usage = groq.get("usage")
    if not isinstance(usage, dict):
        return None
    prompt, details = count(usage, prompt_key), usage.get(f"{prompt_key}_details")
    others = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
    read = max(count(details, "cached_tokens"), *(count(usage, key) for key in others))
    written = count(details, "cache_write_tokens")
    # Some servers count thinking only in the total, and some the cached tokens.
    beside = read + written if read + written > prompt else 0
    rest = count(usage, "total_tokens") - prompt - beside if prompt else 0
    calls = Counter(map(_billed_as, as_list(response.get("output"))))
    is_search_model = "-search-" in (text_at(response, "model") or "")
    searches = count(usage, "server_tool_use_details", "web_search_requests") or is_search_model
    return Usage(
        prompt,
        max(count(usage, output_key), rest),
        read,
        written,
        tier=tier_of(response.get("service_tier")),
        extras=counted(
            web_searches=calls["web_search_call"] or int(searches),
            storage_searches=calls["file_search_call"],
            code_executions=calls["code_interpreter_call"] + calls["hosted_shell"],
            image_generations=calls["image_generation_call"],
            search_sources=count(usage, "num_sources_used"),
            input_audio_tokens=count(details, "audio_tokens"),
            output_audio_tokens=count(usage, f"{output_key}_details", "audio_tokens"),
            output_image_tokens=count(usage, f"{output_key}_details", "image_tokens"),
        ),
        billed=_billed(usage),
    )


def _billed_as(item: object) -> str | None:
    if not isinstance(item, dict):
        return None
    if text_at(item.get("environment"), "type") == "container_reference":
        return "hosted_shell"
    # Opening a page that a search found is free.
    is_free = text_at(item.get("action"), "type") in ("open_page", "find", "find_in_page")
    return None if is_free else text_at(item, "type")


def _billed(usage: Json) -> float | None:
    """What OpenRouter charged. With one's own key, the model's maker charges beside it."""
    if not isinstance(details := usage.get("cost_details"), dict):
        return None
    upstream = details.get("upstream_inference_cost") if usage.get("is_byok") else 0
    total = 0.0
    for cost in (usage.get("cost"), upstream):
        if not isinstance(cost, int | float) or not 0 <= cost < math.inf:
            return None
        total += cost
    return total
