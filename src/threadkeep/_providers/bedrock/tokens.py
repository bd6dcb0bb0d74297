"""How the models that only Converse reaches count tokens, by the usage that they report."""

import re
from dataclasses import replace

from threadkeep._providers.anthropic.tokens import CLAUDE_TOKENS
from threadkeep._providers.profile import when
from threadkeep._providers.tokens import Tokenizer, TokenRules, patches

_NOVA = TokenRules(
    Tokenizer(ascii=1.07, han=1.4, hangul=1.7, other=1.5, foreign_word=0.2, single_digits=True),
    tool_prompt=390,
    image=patches(28, 2600, 1.5),
    picture_page=2600,
)
_NOVA_2 = replace(_NOVA, request=45, tool_prompt=880, page=2600)
_OPEN_WEIGHTS = TokenRules(
    Tokenizer(ascii=1.05, han=1.3, hangul=1.3, other=1.5, foreign_word=0.2, single_digits=True),
    request=20,
    tool_prompt=90,
    picture_page=0,  # Bedrock gives them a document's text only
)

CONVERSE_TOKENS = (
    *(
        when(applies, tokens=replace(facts["tokens"], sees_pages_in_results=False))
        for applies, facts in CLAUDE_TOKENS
    ),
    when(re.compile(r"amazon\.nova").search, tokens=_NOVA),
    when(re.compile(r"amazon\.nova-[2-9]").search, tokens=_NOVA_2),
    when(re.compile(r"meta\.llama[3-9]|mistral\.pixtral|\bqwen\.").search, tokens=_OPEN_WEIGHTS),
)
