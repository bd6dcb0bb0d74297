"""The built-in token estimate, which errs on the safe side.

Characters per token run from five, in English prose, to a quarter, in emoji, so no single ratio is
both safe and thrifty. A tokenizer splits mostly where the kind of character changes. Each byte is
therefore priced by its own kind and by the kind before it, in sixteenths of a token.

The prices follow the highest count among cl100k, o200k, Tekken, Claude 2, XLM-RoBERTa and
multilingual BERT. Vocabularies favour English, so other words in Latin letters cost more. This is
no upper bound: random letters and rare Hangul or Han characters can take more, until reported usage
corrects the estimate.
"""

import string
import zlib

_UNITS_PER_TOKEN = 16

# Short texts vary most, since one rare name can double their count.
_MARGIN_TOKENS = 3

_VOWEL, _CONSONANT, _CAPITAL, _DIGIT, _SPACE, _CONTROL, _PUNCTUATION, _NON_ASCII = range(8)

# A row for the kind of the byte before, a column for the kind of this one, both in the order above.
# Some tokenizers give every digit a token, and the space in front of it another.
_PAIR_PRICES = (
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
_LETTER_PRICES = {"jqxz": 12, "kv": 8, "aiu": 4}

# A character outside ASCII is priced by its first UTF-8 byte: (lowest, highest, price). Scripts
# that vocabularies barely cover cost a token a byte, the most a byte-level tokenizer can take.
_SCRIPT_PRICES = (
    (0xC2, 0xCF, 32),  # accented Latin, combining marks, Greek
    (0xD0, 0xD1, 14),  # common Cyrillic
    (0xD2, 0xD6, 32),  # other Cyrillic, Armenian
    (0xD7, 0xD9, 20),  # Hebrew, common Arabic
    (0xDA, 0xDF, 32),  # other Arabic, Syriac, Thaana
    (0xE0, 0xE2, 48),  # Indic scripts, Thai, decomposed Hangul, symbols
    (0xE3, 0xE3, 28),  # kana, CJK punctuation, lone Hangul letters
    (0xE4, 0xE9, 34),  # Han
    (0xEA, 0xED, 32),  # Hangul syllables
    (0xEE, 0xEF, 48),  # private use, full-width forms, variation selectors
    (0xF0, 0xF4, 64),  # emoji, rare Han
)

# English is known by its commonest words, less those that are as common in other languages. In
# English prose each vouches for fewer words than this, so some text may lack them at no cost.
_WORDS_VOUCHED_FOR = 8
_FOREIGN_WORD_PRICE = 16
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


def _byte_price(byte: int) -> int:
    as_letter = sum(price for letters, price in _LETTER_PRICES.items() if chr(byte) in letters)
    return as_letter + sum(price for low, high, price in _SCRIPT_PRICES if low <= byte <= high)


_KIND_OF_BYTE = bytes(map(_kind, range(256)))
_PRICE_OF_BYTE = bytes(map(_byte_price, range(256)))
_PRICE_OF_PAIR = bytes(price for row in _PAIR_PRICES for price in row).ljust(256, b"\0")
_STARTS_NO_WORD = bytes(set(range(256)) - {_SPACE << 3 | _VOWEL, _SPACE << 3 | _CONSONANT})

# Adler-32's low half is the sum of its input modulo 65521, and far quicker than sum(). A slice of
# this many characters cannot reach the modulus.
_SLICE = 65520 // max(_PRICE_OF_BYTE + _PRICE_OF_PAIR)


def text_tokens(text: str) -> int:
    """Estimate the tokens in `text`, in linear time and constant memory.

    Any string is accepted, lone surrogates too. Only the empty string takes none.
    """
    if not text:
        return 0
    units = 0
    previous = _CONTROL
    for start in range(0, len(text), _SLICE):
        data = text[start : start + _SLICE].encode("utf-8", "surrogatepass")
        kinds = data.translate(_KIND_OF_BYTE)
        # One shift of one long integer puts each kind in the three bits above its successor's.
        packed = int.from_bytes(kinds, "little")
        pairs = (packed << 11 | packed | previous << 3).to_bytes(len(kinds) + 1, "little")[:-1]
        units += _sum(pairs.translate(_PRICE_OF_PAIR)) + _sum(data.translate(_PRICE_OF_BYTE))
        units += _foreign_words(data, pairs) * _FOREIGN_WORD_PRICE
        previous = kinds[-1]
    return units // _UNITS_PER_TOKEN + _MARGIN_TOKENS


def _foreign_words(data: bytes, pairs: bytes) -> int:
    words = len(pairs.translate(None, _STARTS_NO_WORD))
    english = words and sum(map(_ENGLISH.__contains__, data.lower().split()))
    return max(words - english * _WORDS_VOUCHED_FOR, 0)


def _sum(prices: bytes) -> int:
    return zlib.adler32(prices, 0) & 0xFFFF
