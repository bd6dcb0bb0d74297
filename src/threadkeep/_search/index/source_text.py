"""The numbered passages of one message or document.

A very long message is masked and cut one block at a time. So reading a passage of it costs no more
than a block, and indexing it can stop after any block and go on later.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from threadkeep._privacy.ends import LONGEST_SECRET
from threadkeep._providers.parts import Message
from threadkeep._search.query import Mask
from threadkeep._search.text import passages
from threadkeep._search.text.passages import Passage

# These decide the passages' numbers, and so are part of the index's layout.
BLOCK_CHARS: Final = 32_768
NUMBERS_PER_BLOCK: Final = 1_024
_MOST_UNBLOCKED: Final = 2 * BLOCK_CHARS
_STEP: Final = 1_024
_MASKED_AFTER: Final = 2_048


class SourceText:
    """The passages of one message, or of the document with the id `document`."""

    def __init__(self, texts: Sequence[Passage], mask: Mask, document: str | None = None) -> None:
        self.document = document
        self.length = sum(len(whole.text) for whole in texts)
        self._texts = texts
        self._mask = mask
        self._places: list[tuple[int, int]] = []  # of each block: which text, and which part of it
        if document is None and self.length > _MOST_UNBLOCKED:
            for at, whole in enumerate(texts):
                self._places += ((at, part) for part in range(-(-len(whole.text) // BLOCK_CHARS)))
        self._edges: dict[tuple[int, int], int | None] = {}
        self._cut: dict[int, list[Passage]] = {}

    @classmethod
    def of_message(cls, message: Message, mask: Mask) -> "SourceText":
        return cls(passages.searchable(message, mask), mask)

    @property
    def is_users(self) -> bool:
        return any(whole.role == "user" and whole.text for whole in self._texts)

    @property
    def blocks(self) -> int:
        return len(self._places) or 1

    def block(self, number: int) -> list[Passage]:
        """One block's passages. The first has the number `number * NUMBERS_PER_BLOCK`."""
        texts = self._texts
        if self._places:
            at, part = self._places[number]
            if (start := self._edge(at, part)) is None:
                return []  # the block before it runs on
            while (end := self._edge(at, part := part + 1)) is None:
                pass
            texts = [replace(texts[at], text=texts[at].text[start:end])]
        return [
            Passage(piece, whole.role, whole.speaker, whole.attached)
            for whole in texts
            for piece in passages.cut(passages.clean(whole.text, self._mask))
        ]

    def passage(self, number: int) -> Passage | None:
        """The passage with this number or, under another mask than the index's, one near it."""
        for block in range(min(number // NUMBERS_PER_BLOCK, self.blocks - 1), -1, -1):
            if cut := self._kept(block):
                return cut[min(number - block * NUMBERS_PER_BLOCK, len(cut) - 1)]
        return None

    def ends(self, chars: int) -> Iterator[tuple[int, Passage]]:
        """The first and the last passages with their numbers: about `chars` at either end."""
        found = [
            numbered
            for block in sorted({0, self.blocks - 1})
            for numbered in enumerate(self._kept(block), block * NUMBERS_PER_BLOCK)
        ]
        total, before = sum(len(passage.text) for _, passage in found), 0
        for number, passage in found:
            if before < chars or before + len(passage.text) > total - chars:
                yield number, passage
            before += len(passage.text)

    def _kept(self, block: int) -> list[Passage]:
        if block not in self._cut:
            self._cut[block] = self.block(block)
        return self._cut[block]

    def _edge(self, at: int, part: int) -> int | None:
        """Where a block starts. None if every place that was tried would split a secret."""
        text, least = self._texts[at].text, part * BLOCK_CHARS
        if not 0 < least < len(text):
            return min(least, len(text))
        if (at, part) not in self._edges:
            tried = (_break_after(text, least + n) for n in range(0, BLOCK_CHARS * 3 // 4, _STEP))
            self._edges[at, part] = next((one for one in tried if self._is_safe(text, one)), None)
        return self._edges[at, part]

    def _is_safe(self, text: str, edge: int) -> bool:
        before, after = text[edge - LONGEST_SECRET : edge], text[edge : edge + _MASKED_AFTER]
        first, second, both = (
            passages.clean(one, self._mask) for one in (before, after, before + after)
        )
        return first + second == both


def _break_after(text: str, least: int) -> int:
    found = (text.find(mark, least, least + _STEP) for mark in ("\n", ". ", " "))
    return next((at + 1 for at in found if at >= 0), min(least, len(text)))
