"""Where the price table may list a model, going by its name."""

import re
from collections.abc import Iterator

from threadkeep._providers.registry import PROVIDERS

# The table's id for each prefix that gateways put before a slash.
_SELLERS = {
    **{name: name for name in ("anthropic", "openai", "google", "azure", "groq", "deepseek")},
    **{name: name for name in ("cerebras", "mistral", "x-ai", "moonshotai", "perplexity")},
    **dict.fromkeys(("gemini", "models", "vertex_ai"), "google"),
    "bedrock": "aws",
    "xai": "x-ai",
}
# Ollama's tag, as in `deepseek-r1:8b`. Bedrock's versions look like `v1:0`.
_TAG = re.compile(r":(?!\d+$|\d+k$|extended$)[^:]+$")
# Open weights under a name that their maker does not serve, though the table matches it.
_SELF_HOSTED = re.compile(r"^(deepseek-(r1|v[23]|coder|llm)|gpt-oss|gemma)|gguf|distill", re.I)


def listings(name: str) -> Iterator[tuple[str | None, str]]:
    """Each seller and name to look up, the likeliest first. None stands for the model's maker."""
    prefix, _, rest = name.partition(":")
    name = rest if prefix in PROVIDERS else name
    if name.startswith("arn:"):
        name = name.rpartition("/")[2]
    name = name.removeprefix("openrouter/") if name.count("/") > 1 else name
    seller, slash, model = name.partition("/")
    if not slash:
        if not _TAG.search(name) and not _SELF_HOSTED.search(name):
            yield None, name
            yield "aws", name
        return
    if seller in _SELLERS and not _TAG.search(model) and not _SELF_HOSTED.search(model):
        yield _SELLERS[seller], model
    # A name with capitals is a Hugging Face repository's, which a server of one's own goes by.
    if name.islower():
        yield "openrouter", name
