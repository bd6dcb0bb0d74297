"""The built-in token estimate for text.

Characters per token run from five, in English prose, to a quarter, in emoji, so no single ratio
will do. A tokenizer splits mostly where the kind of character changes. Each byte is therefore
priced by its own kind and by the kind before it, in sixteenths of a token.

There are two sets of prices. One is fitted to o200k_base, and a model's profile says how its own
tokenizer differs from that. The other is for a model that we don't know, and follows the highest
count among cl100k, o200k, Tekken, Claude 2, XLM-RoBERTa and multilingual BERT. Neither is an upper
bound: random letters and rare characters can take more, until reported usage corrects the estimate.
"""

import string
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from threadkeep._providers.tokens import Tokenizer

_UNITS_PER_TOKEN = 16

_VOWEL, _CONSONANT, _CAPITAL, _DIGIT, _SPACE, _CONTROL, _PUNCTUATION, _NON_ASCII = range(8)

# A row for the kind of the byte before, a column for the kind of this one, both in the order above.
_O200K_PAIRS = (
    (2, 0, 12, 19, 3, 10, 6, 0),
    (3, 1, 14, 20, 2, 13, 9, 0),
    (6, 5, 4, 19, 0, 5, 14, 0),
    (6, 10, 17, 6, 6, 17, 14, 0),
    (8, 5, 4, 23, 0, 10, 11, 0),
    (8, 7, 7, 13, 15, 4, 11, 0),
    (10, 8, 11, 13, 6, 6, 3, 0),
    (7, 8, 15, 13, 1, 3, 23, 0),
)
# Some tokenizers give every digit a token, and the space in front of it another.
_HIGHEST_PAIRS = (
    (3, 3, 20, 28, 2, 16, 16, 0),
    (2, 7, 24, 28, 2, 16, 12, 0),
    (8, 9, 10, 18, 4, 16, 12, 0),
    (6, 6, 20, 16, 4, 16, 18, 0),
    (2, 2, 9, 30, 2, 16, 10, 0),
    (12, 16, 18, 16, 16, 16, 18, 0),
    (14, 10, 8, 18, 2, 16, 16, 0),
    (16, 16, 16, 16, 16, 16, 16, 0),
)

# Added to the pair's price. These letters are commoner in names, codes and other languages than in
# English, and such words split into more pieces.
_O200K_LETTERS = {"jqxz": 16, "kv": 9, "aiu": 2}
_HIGHEST_LETTERS = {"jqxz": 12, "kv": 8, "aiu": 4}

# A character outside ASCII is priced by its first UTF-8 byte. A row has the lowest such byte, the
# price in o200k and the highest price. Scripts that a vocabulary barely covers cost a token a byte.
_SCRIPTS = (
    (0xC2, 7, 32),  # accented Latin, combining marks, Greek
    (0xD0, 4, 14),  # common Cyrillic
    (0xD2, 16, 32),  # other Cyrillic, Armenian
    (0xD7, 6, 20),  # Hebrew, common Arabic
    (0xDA, 16, 32),  # other Arabic, Syriac, Thaana
    (0xE0, 6, 48),  # Indic scripts, Thai
    (0xE1, 12, 48),  # rarer scripts, Vietnamese, decomposed Hangul
    (0xE2, 12, 48),  # symbols
    (0xE3, 10, 28),  # kana, CJK punctuation, lone Hangul letters
    (0xE4, 14, 34),  # Han
    (0xEA, 12, 32),  # Hangul syllables
    (0xEE, 14, 48),  # private use, full-width forms, variation selectors
    (0xF0, 38, 64),  # emoji, rare Han
)

# The fitted prices are as often under as over, and an estimate that is under costs a refusal.
HEADROOM = 1.08

# English is known by its commonest words, less those that are as common in other languages. In
# English prose each vouches for fewer words than this, so some text may lack them at no cost.
_WORDS_VOUCHED_FOR = 8
_ENGLISH = frozenset(
    b"""about after all and any are been but can could each for from has have his how if into it
    its may more must my need not now of one only or other our out please she should some than
    thank that the their them then there these they this to up use were what when which who why will
    with would you your""".split()
)


def _kind(byte: int) -> int:
    if byte > 0x7F:
        return _NON_ASCII
    members = (
        (_VOWEL, "aeiouy"),
        (_CONSONANT, string.ascii_lowercase),
        (_CAPITAL, string.ascii_uppercase),
        (_DIGIT, string.digits),
        (_SPACE, " "),
        (_PUNCTUATION, string.punctuation),
    )
    return next((kind for kind, characters in members if chr(byte) in characters), _CONTROL)


_KIND_OF_BYTE = bytes(map(_kind, range(256)))
_STARTS_NO_WORD = bytes(set(range(256)) - {_SPACE << 3 | _VOWEL, _SPACE << 3 | _CONSONANT})

# Adler-32's low half is the sum of its input modulo 65521, and far quicker than sum(). A slice of
# this many characters cannot reach the modulus, as none is priced above four tokens.
_HIGHEST_PRICE = 4 * _UNITS_PER_TOKEN
_MOST_COUNTED, _SAMPLES, _SAMPLE_CHARS = 6_000_000, 256, 512
_SLICE = 65520 // _HIGHEST_PRICE


class TextEstimate:
    """Estimates the tokens of texts from one set of prices."""

    def __init__(
        self,
        pairs: Iterable[Sequence[int]],
        letters: Mapping[str, int],
        scripts: Mapping[int, float],
        *,
        foreign_word: float,
        scale: float,
        margin: int,
    ) -> None:
        prices = bytearray(256)
        for group, price in letters.items():
            for letter in group.encode():
                prices[letter] = price
        for lowest, exact in scripts.items():
            prices[lowest:] = [min(round(exact), _HIGHEST_PRICE)] * (256 - lowest)
        self._bytes = bytes(prices)
        self._pairs = bytes(price for row in pairs for price in row).ljust(256, b"\0")
        self._foreign_word = round(foreign_word * _UNITS_PER_TOKEN)
        self._scale, self._margin = scale / _UNITS_PER_TOKEN, margin

    def tokens(self, text: str) -> int:
        """Estimate the tokens in `text`, in linear time and constant memory.

        Any string is accepted, lone surrogates too. Only the empty string takes none. A text that
        is too long for any window is judged by samples.
        """
        if not text:
            return 0
        if len(text) > _MOST_COUNTED:
            step = len(text) // _SAMPLES
            sample = "".join(text[at : at + _SAMPLE_CHARS] for at in range(0, len(text), step))
            return self.tokens(sample) * len(text) // len(sample)
        units = 0
        previous = _CONTROL
        for start in range(0, len(text), _SLICE):
            data = text[start : start + _SLICE].encode("utf-8", "surrogatepass")
            kinds = data.translate(_KIND_OF_BYTE)
            # One shift of one long integer puts each kind in the three bits above its successor's.
            packed = int.from_bytes(kinds, "little")
            pairs = (packed << 11 | packed | previous << 3).to_bytes(len(kinds) + 1, "little")[:-1]
            units += _sum(pairs.translate(self._pairs)) + _sum(data.translate(self._bytes))
            if self._foreign_word:
                units += _foreign_words(data, pairs) * self._foreign_word
            previous = kinds[-1]
        return int(units * self._scale) + self._margin


@cache
def estimate_for(tokenizer: Tokenizer | None) -> TextEstimate:
    """The estimate for a tokenizer, or the cautious one for a tokenizer that is not known."""
    if tokenizer is None:
        highest = {lowest: price for lowest, _, price in _SCRIPTS}
        # Short texts vary most, since one rare name can double their count.
        return TextEstimate(
            _HIGHEST_PAIRS, _HIGHEST_LETTERS, highest, foreign_word=1, scale=1, margin=3
        )
    pairs = [list(row) for row in _O200K_PAIRS]
    if tokenizer.single_digits:
        pairs[_DIGIT][_DIGIT] = _UNITS_PER_TOKEN
    factors = {0xE3: tokenizer.han, 0xE4: tokenizer.han, 0xEA: tokenizer.hangul}
    scripts = {
        lowest: price * factors.get(lowest, tokenizer.other) / tokenizer.ascii
        for lowest, price, _ in _SCRIPTS
    }
    scale = tokenizer.ascii * HEADROOM
    return TextEstimate(
        pairs, _O200K_LETTERS, scripts, foreign_word=tokenizer.foreign_word, scale=scale, margin=1
    )


text_tokens = estimate_for(None).tokens


def _foreign_words(data: bytes, pairs: bytes) -> int:
    words = len(pairs.translate(None, _STARTS_NO_WORD))
    english = words and sum(map(_ENGLISH.__contains__, data.lower().split()))
    return max(words - english * _WORDS_VOUCHED_FOR, 0)


def _sum(prices: bytes) -> int:
    return zlib.adler32(prices, 0) & 0xFFFF
