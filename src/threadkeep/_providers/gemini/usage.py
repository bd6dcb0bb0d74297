"""Reads what a response of Gemini's API says that it used."""

from threadkeep._plain import Json
from threadkeep._providers.fields import as_list, count
from threadkeep._providers.gemini.spelling import field, on_the_wire
from threadkeep._providers.parts import Usage
from threadkeep._providers.usage import counted, tier_of


def read_usage(response: Json, candidate: Json) -> tuple[Usage | None, int | None]:
    """The usage, and the size of the prompt as it was sent."""
    usage = field(response, "usageMetadata")
    usage = on_the_wire(usage) if isinstance(usage, dict) else {}
    if not (prompt := count(usage, "promptTokenCount")):
        return None, None
    # What the provider's own tools fetched is billed as input, and thinking as output.
    read = prompt + count(usage, "toolUsePromptTokenCount")
    written = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
    written = max(written, count(usage, "totalTokenCount") - read)

    def tokens(key: str, modality: str) -> int:
        details = (on_the_wire(one) for one in as_list(usage.get(key)) if isinstance(one, dict))
        return sum(count(one, "tokenCount") for one in details if one.get("modality") == modality)

    grounding = field(candidate, "groundingMetadata")
    searches = len(as_list(field(grounding, "webSearchQueries")))
    # Before Gemini 3, a prompt is billed once however many searches it leads to.
    if str(field(response, "modelVersion")).removeprefix("models/").startswith("gemini-2"):
        searches = min(searches, 1)
    places = any(field(chunk, "maps") for chunk in as_list(field(grounding, "groundingChunks")))
    traffic = str(usage.get("trafficType") or "").removeprefix("ON_DEMAND_")
    names = (traffic.removeprefix("TRAFFIC_TYPE_"), usage.get("serviceTier"))
    extras = counted(
        web_searches=searches,
        map_searches=int(places),
        input_audio_tokens=tokens("promptTokensDetails", "AUDIO"),
        cache_audio_read_tokens=tokens("cacheTokensDetails", "AUDIO"),
        output_audio_tokens=tokens("candidatesTokensDetails", "AUDIO"),
        output_image_tokens=tokens("candidatesTokensDetails", "IMAGE"),
    )
    cached = count(usage, "cachedContentTokenCount")
    return Usage(read, written, cached, extras=extras, tier=tier_of(*names)), prompt
