"""What differs between the models that Converse reaches."""

import re

from threadkeep._providers.anthropic.profile import BEDROCK_MEDIA_BYTES, CLAUDE_PROFILE, claude
from threadkeep._providers.profile import when

_is_claude = claude()
_is_alias = re.compile(r"^arn:(?![^/]*:(?:inference-profile|foundation-model)/)").search

# The sorts of content, as `turns.sort_of` names them.
_DOCUMENTS = ("pdf", "text file", "office file")
_RECORDINGS = ("video", "audio")
_MEDIA = ("image", *_DOCUMENTS, *_RECORDINGS)

CONVERSE_PROFILE = (
    *CLAUDE_PROFILE,
    when(
        lambda _: True,
        image_bytes=5_000_000,
        document_bytes=6_000_000,
        most_documents=5,
        media_bytes=BEDROCK_MEDIA_BYTES,
        # Claude gets such a file as text at the front of its turn, where the results have to be.
        not_beside_results=("text file", "office file", *_RECORDINGS),
    ),
    when(_is_claude, refused_content=(*_RECORDINGS, "s3")),
    when(claude(before=(3, 7)), cache_markers=False),
    when(claude(before=(4, 5)), cache_long=False),
    # Bedrock refuses a cache point for a model that has no cache.
    when(
        lambda name: name and not _is_claude(name),
        cache_markers=False,
        cache_tools=False,
        cache_long=False,
        many_images=0,
        most_pages=0,
        not_in_results=(*_DOCUMENTS, *_RECORDINGS),
        not_beside_results=(),
    ),
    when(
        lambda name: "nova" in name and not _is_claude(name),
        cache_markers=True,
        not_in_results=("pdf", "office file", *_RECORDINGS),
    ),
    when(re.compile(r"llama|mistral|pixtral|palmyra").search, not_beside_results=("text", *_MEDIA)),
    when(re.compile(r"llama").search, not_in_results=_RECORDINGS),
    when(re.compile(r"mistral|pixtral").search, not_in_results=("image", *_RECORDINGS)),
    when(
        re.compile(r"mistral-large-3|ministral-3").search,
        not_beside_results=(*_DOCUMENTS, *_RECORDINGS),
    ),
    when(re.compile(r"palmyra").search, result_status=False),
    when(re.compile(r"qwen|kimi|gpt-").search, not_in_results=_MEDIA),
    when(re.compile(r"qwen|gpt-\d").search, refused_content=_DOCUMENTS),
    when(
        re.compile(
            r"nova-(lite|pro)|gemma|llama|devstral|ministral|mistral-large|deepseek|palmyra|grok"
            r"|nemotron-(nano-9b|super)|gpt-(\d|daybreak)|qwen3-(235b|coder)"
        ).search,
        takes_thinking=False,
    ),
    # Converse's replies name no model, so an alias gets what every model takes.
    when(
        _is_alias,
        binds_thinking=True,
        result_status=False,
        not_in_results=_MEDIA,
        not_beside_results=("text", *_MEDIA),
        many_images=20,
        most_pages=100,
    ),
    # Most of the other models refuse a larger limit.
    when(lambda name: "claude" not in name, max_output=8_192),
)
