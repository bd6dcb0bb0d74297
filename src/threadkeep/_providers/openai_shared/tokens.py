"""How OpenAI's models count tokens, by its published rules and the usage that they report."""

import re
from dataclasses import replace

from threadkeep._providers.profile import ProfileRow, when
from threadkeep._providers.tokens import Tokenizer, TokenRules, patches, tiles

_GPT_4O = TokenRules(
    Tokenizer(),
    request=3,
    call=6,
    result=4,
    tool_prompt=20,
    outlines_tools=True,
    schema_share=0.9,
    hosted_tools={"web_search": 320, "file_search": 700, "tool_search": 260},
    keeps_thinking=False,
    seal_overhead=900,
    seal_characters=5.2,
    image=tiles(85, 170),
    low_detail_image=85,
    picture_page=765,
    audio_second=12,
)
_CL100K = Tokenizer(han=1.35, hangul=1.6, other=2, foreign_word=0.25)


def openai_tokens(*, file: int, reasoning_tool_prompt: int) -> tuple[ProfileRow, ...]:
    """The rows for one of the two APIs, which wrap files and tools in different prompts."""
    plain = replace(_GPT_4O, file=file)
    reasons = replace(
        plain,
        tool_prompt=reasoning_tool_prompt,
        schema_share=1,
        call=14,
        result=10,
        hosted_tools={**plain.hosted_tools, "web_search": 4400},
    )
    by_name = {
        r"gpt-?(4|3\.?5)": replace(plain, tokenizer=_CL100K),
        r"gpt-?4(o|\.\d)": plain,
        r"gpt-?4\.1-mini": replace(plain, image=patches(32, 1536, 1.62), low_detail_image=415),
        r"gpt-?4\.1-nano": replace(plain, image=patches(32, 1536, 2.46), low_detail_image=630),
        r"(^|[/:])o[134]\b": replace(plain, image=tiles(75, 150)),
        r"(^|[/:])o4-mini": replace(plain, image=patches(32, 1536, 1.72), low_detail_image=440),
        r"gpt-oss": replace(reasons, request=70),
        r"gpt-?[5-9]": replace(reasons, image=tiles(70, 140)),
        r"gpt-?(5-(mini|nano)|5\.[2-9]|[6-9])": replace(
            reasons, image=patches(32, 2500, 1.3), low_detail_image=335
        ),
        r"gpt-?(5\.[5-9]|[6-9])": replace(
            reasons, image=patches(32, 10_000, 1.3), low_detail_image=335, keeps_thinking=True
        ),
    }
    return tuple(when(re.compile(name).search, tokens=rules) for name, rules in by_name.items())
