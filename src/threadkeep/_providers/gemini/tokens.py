"""How Gemini's models count tokens, by Google's published rules and the usage that they report."""

import math
import re
from dataclasses import replace

from threadkeep._providers.profile import when
from threadkeep._providers.tokens import Tokenizer, TokenRules

_TILE = 258


def _crops(width: int, height: int) -> int:
    """A small image is one tile. A larger one is read whole, and again in crops."""
    if max(width, height) <= 384:
        return _TILE
    side = min(max(min(width, height) / 1.5, 256), 768)
    return _TILE * (1 + min(math.ceil(width / side) * math.ceil(height / side), 12))


_GEMINI_2 = TokenRules(
    Tokenizer(ascii=1.02, han=0.95, hangul=1, single_digits=True),
    part=1,
    call=4,
    result=6,
    tool_prompt=0,
    outlines_tools=True,
    schema_share=1.1,
    seal_characters=math.inf,  # a signature is free
    image=_crops,
    page=5 * _TILE,
    picture_page=5 * _TILE,
    counts_page_text=False,
    video_second=295,
)
_GEMINI_3 = replace(
    _GEMINI_2,
    call=10,
    result=14,
    outlines_tools=False,
    schema_share=0.95,
    keeps_thinking=False,
    seal_overhead=100,
    seal_characters=4.6,
    image=lambda width, height: 1120,
    page=560,
    picture_page=560,
    video_second=102,
)

_GEMINI_2_5 = replace(_GEMINI_2, image=lambda width, height: _TILE, page=_TILE, picture_page=_TILE)

GEMINI_TOKENS = (
    when(re.compile(r"gemini-").search, tokens=replace(_GEMINI_3, keeps_thinking=True)),
    when(re.compile(r"gemini-3(-|\.[0-4])").search, tokens=_GEMINI_3),
    when(re.compile(r"gemini-[12]\.").search, tokens=_GEMINI_2),
    when(re.compile(r"gemini-2\.5").search, tokens=_GEMINI_2_5),
)
