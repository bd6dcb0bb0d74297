"""How Claude counts tokens. Its tokenizers are not public, so these rules follow its usage."""

from dataclasses import replace

from threadkeep._providers.anthropic.profile import claude
from threadkeep._providers.profile import when
from threadkeep._providers.tokens import Tokenizer, TokenRules, patches

_CLAUDE_3 = TokenRules(
    Tokenizer(ascii=1.12, han=1.45, hangul=1.8, other=1.8, foreign_word=0.3),
    request=4,
    part=3,
    call=28,
    result=16,
    tool_prompt=340,
    tool=14,
    hosted_tools={
        "web_search": 1700,
        "web_fetch": 500,
        "code_execution_2025052": 450,
        "code_execution": 1750,
        "tool_search": 190,
        "advisor": 600,
        "memory": 1050,
        "computer": 1250,
        "text_editor": 700,
        "bash": 250,
    },
    keeps_thinking=False,
    seal_overhead=220,
    seal_characters=5,
    image=patches(28, 1600),
    page=1600,
)
_CLAUDE_4_5 = replace(_CLAUDE_3, tool_prompt=560)
_CLAUDE_4_7 = replace(
    _CLAUDE_3,
    tokenizer=Tokenizer(ascii=1.5, han=1.45, hangul=1.8, other=1.8, foreign_word=0.3),
    hosted_tools={name: int(tokens * 1.35) for name, tokens in _CLAUDE_3.hosted_tools.items()},
    tool_prompt=360,
    keeps_thinking=True,
    seal_characters=4,
    image=patches(28, 4784),
)

CLAUDE_TOKENS = (
    when(claude(), tokens=_CLAUDE_3),
    when(claude((4, 5)), tokens=_CLAUDE_4_5),
    when(claude((4, 5), only=["opus"]), tokens=replace(_CLAUDE_4_5, keeps_thinking=True)),
    when(claude((4, 6)), tokens=replace(_CLAUDE_4_5, keeps_thinking=True)),
    when(claude((4, 7)), tokens=_CLAUDE_4_7),
    when(claude((4, 7), (4, 8)), tokens=replace(_CLAUDE_4_7, tool_prompt=720)),
    when(
        claude((5, 0), but=["opus", "fable", "mythos"]),
        tokens=replace(_CLAUDE_4_7, tool_prompt=420),
    ),
)
