"""Reads what a response of the Messages API says that it used."""

from threadkeep._plain import Json
from threadkeep._providers.fields import as_list, count, text_at
from threadkeep._providers.parts import Usage
from threadkeep._providers.usage import counted, tier_of


def read_usage(response: Json) -> tuple[Usage | None, int | None]:
    """The usage, and the size of the prompt if the usage is that of one prompt."""
    if not isinstance(usage := response.get("usage"), dict):
        return None, None
    # The top-level figures leave compaction out.
    iterations = usage.get("iterations")
    steps = iterations if isinstance(iterations, list) and iterations else [usage]

    def total(*path: str) -> int:
        return sum(count(step, *path) for step in steps)

    read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    prompt = total("input_tokens") + read + written
    hour = total("cache_creation", "ephemeral_1h_input_tokens")
    is_split = hour or total("cache_creation", "ephemeral_5m_input_tokens")
    searches = count(usage, "server_tool_use", "web_search_requests")
    # A sandbox is billed by the hour, unless it serves the web tools.
    is_free = searches or count(usage, "server_tool_use", "web_fetch_requests")
    calls = (b for b in as_list(response.get("content")) if text_at(b, "type") == "server_tool_use")
    model = text_at(response, "model")
    used = Usage(
        prompt,
        total("output_tokens"),
        read,
        written,
        cache_write_1h=hour if is_split else None,
        tier=tier_of(*(usage.get(key) for key in ("service_tier", "speed", "inference_geo"))),
        extras=counted(
            web_searches=searches,
            code_executions=0 if is_free else sum("code_exec" in str(b.get("name")) for b in calls),
            # An advisor's or a fallback's tokens have another model's prices.
            other_models=sum(text_at(step, "model") not in (None, model) for step in steps),
        ),
    )
    return used, prompt if len(steps) == 1 else None
