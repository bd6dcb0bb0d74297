"""How a model counts tokens, as data. Each provider's profile has such rules for its models."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

ImageRule = Callable[[int, int], int]
"""From an image's width and height to its tokens."""


def patches(side: int, most: int, each: float = 1) -> ImageRule:
    """The rule of a model that reads square patches, and scales an image down to `most` of them."""
    return lambda width, height: math.ceil(min(_squares(width, height, side), most) * each)


def tiles(base: int, each: int) -> ImageRule:
    """The rule of a model that reads 512-pixel tiles, after fitting the sides to 2048 and 768."""

    def tokens(width: int, height: int) -> int:
        scale = min(1, 2048 / max(width, height), 768 / min(width, height))
        return base + each * _squares(round(width * scale), round(height * scale), 512)

    return tokens


def _squares(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _highest(width: int, height: int) -> int:
    rules = patches(28, 4784), patches(32, 65_536), patches(32, 1536, 2.46), tiles(85, 170)
    return max(rule(width, height) for rule in rules)


@dataclass(frozen=True, slots=True)
class Tokenizer:
    """A tokenizer's counts, as multiples of those of o200k_base, by the kind of text."""

    ascii: float = 1
    han: float = 1  # and kana
    hangul: float = 1
    other: float = 1  # every other character outside ASCII
    foreign_word: float = 0  # tokens more for each word in Latin letters that is not English
    single_digits: bool = False  # each digit is a token


@dataclass(frozen=True, eq=False)
class TokenRules:
    """What a model's prompt takes beside its text. The defaults are for a model we don't know."""

    tokenizer: Tokenizer | None = None  # None stands for the least thrifty of several
    request: int = 0  # what the provider adds to every prompt
    part: int = 4  # the markup round any part
    call: int = 16  # and more round a call
    result: int = 16  # or a result

    tool_prompt: int = 350  # the provider's own explanation of tool use
    tool: int = 0  # the markup round each definition
    outlines_tools: bool = False  # the model reads a schema as type declarations, not as JSON
    schema_share: float = 1  # of a definition's tokens as JSON, where the notation is terser
    # The prompt of each of the provider's own tools, by how its type begins. The first match holds.
    hosted_tools: Mapping[str, int] = field(default_factory=dict)

    keeps_thinking: bool = True  # thinking from before the user's last message is read
    seal_overhead: int = 0  # characters of a signature or ciphertext that hold no thinking
    seal_characters: float = 4  # for each token that it does hold

    image: ImageRule = _highest
    low_detail_image: int = 630
    file: int = 0  # the markup round a PDF
    page: int = 0  # for each of its pages, beside the text
    picture_page: int = 1600  # in place of that, for a page with a picture
    counts_page_text: bool = True
    sees_pages_in_results: bool = True  # or else the pages of a PDF that a tool returns are free
    audio_second: int = 32
    video_second: int = 300
