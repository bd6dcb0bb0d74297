"""Keeps a request's images and files within the model's limits. The log keeps the originals.

Each message is fitted alone, so that what follows it cannot change it. What the messages exceed
together is their `load`, which a reduction brings down.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, cast

from threadkeep._context.render.scaling import MOST_PIXELS, scaled, work_of
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._context.tokens.media import image_size
from threadkeep._context.tokens.pdf import measure_pdf
from threadkeep._messages.convert import Report, stand_in
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Media, Message, Part, Result, Text, image_type, leaves
from threadkeep._providers.profile import Rules

_MOST_WORK = 6 * MOST_PIXELS  # decoded for one message
_LARGEST_SCALED_SIDE = 8000
_SMALLER_SIDES = (1536, 1280, 1024, 768, 640, 512, 384)  # below these, little can be made out
_NO_LIMIT = sys.maxsize


class Load(NamedTuple):
    """How much of a limit on one request its media take. Over 1, the request is refused."""

    share: float = 0
    limit: str = ""


def media_of(message: Message) -> list[Media]:
    return [part for part in leaves(message.parts) if type(part) is Media]


def load_of(media: list[Media], rules: Rules) -> Load:
    """The load on the limit that is nearest."""
    kinds = Counter(one.kind for one in media)
    loads = [Load()]
    if most := rules.media_bytes:
        size = sum(one.encoded_size for one in media)
        loads.append(Load(size / most, f"in bytes, {most / 1e6:g} MB as base64"))
    if most := rules.most_images:
        loads.append(Load(kinds["image"] / most, f"of {most} images"))
    if most := rules.most_pages:
        loads.append(Load(sum(map(_pages, media)) / most, f"of {most} pages and images"))
    # So few are allowed that making room early would cost documents which still fit.
    if 0 < (most := rules.most_documents) < kinds["document"]:
        loads.append(Load(kinds["document"] / most, f"of {most} documents"))
    return max(loads, key=lambda load: load.share)


def are_many(media: Iterable[Media], rules: Rules) -> bool:
    """Whether there are so many images that each has to be smaller."""
    return 0 < rules.many_images < sum(one.kind == "image" for one in media)


def is_large(media: Media, rules: Rules) -> bool:
    """Whether an image is too large to be one of many."""
    return media.kind == "image" and max(_size(media)) > rules.many_images_side


def fitted(message: Message, format: Format, rules: Rules, many: bool, report: Report) -> Message:
    """The message with its images scaled down, and a note for whatever still cannot be sent."""
    if not (media := media_of(message)):
        return message
    room = _Room(media, format, rules, many, report)
    return message.having([_within(part, room.take) for part in message.parts])


def _within(part: Part, take: Callable[[Media, bool], Part], in_result: bool = False) -> Part:
    if isinstance(part, Result):
        inner = [_within(one, take, True) for one in part.parts]
        is_same = all(new is old for new, old in zip(inner, part.parts, strict=True))
        return part if is_same else replace(part, parts=inner)
    return take(part, in_result) if isinstance(part, Media) else part


class _Room:
    """What the limits leave for the rest of one message."""

    def __init__(
        self, media: list[Media], format: Format, rules: Rules, many: bool, report: Report
    ) -> None:
        self._format, self._rules, self._report = format, rules, report
        in_request = {"image": rules.most_images, "document": rules.most_documents}
        self._most = {
            one.kind: min(
                in_request.get(one.kind) or _NO_LIMIT,
                format.most_in_a_message.get(one.kind, _NO_LIMIT),
            )
            for one in media
        }
        self._taken: Counter[str] = Counter()
        self._bytes = rules.media_bytes or _NO_LIMIT
        self._pages = rules.most_pages or _NO_LIMIT
        self._work = _MOST_WORK
        self._counter = TokenCounter(format, None, rules.counted_as)
        images = [one for one in media if one.kind == "image"][: self._most.get("image")]
        is_small = rules.many_images and (many or are_many(images, rules))
        self._side = (rules.many_images_side if is_small else rules.image_side) or _NO_LIMIT
        self._tokens = _NO_LIMIT
        if rules.image_tokens and len(images) > 1:
            self._tokens = rules.image_tokens
            self._side = self._affordable_side(images)
        # The images share what the files leave, so that all of them are seen.
        files = sum(one.encoded_size for one in media if one.kind != "image")
        shared = max(self._bytes - files, self._bytes // 4)
        self._image_bytes = min(rules.image_bytes or _NO_LIMIT, _fair_share(images, shared))

    def take(self, media: Media, in_result: bool) -> Part:
        """An attachment as it can be sent, or a text in its place."""
        rules, kind = self._rules, media.kind
        if not set(rules.refused_content).isdisjoint(self._format.sorts_of(media, in_result)):
            return self._as_text(media, f"the model does not take this {kind}")
        if self._taken[kind] >= (most := self._most[kind]):
            return self._as_text(media, f"{self._format.name} takes {most} {kind}s in a message")
        if kind == "document" and media.encoded_size > (rules.document_bytes or _NO_LIMIT):
            return self._note(media, f"it is over {rules.document_bytes * 0.75 / 1e6:g} MB")
        if rules.most_pages and _pages(media) > self._pages:
            return self._note(media, f"the model takes {rules.most_pages} pages and images")
        sent = self._image(media) if kind == "image" else media
        if sent is None:
            return self._note(media, "it is too large, and could not be scaled down")
        if sent.encoded_size > self._bytes:
            return self._note(media, f"a request holds {rules.media_bytes / 1e6:g} MB as base64")
        if kind == "image" and self._tokens != _NO_LIMIT:
            if (tokens := self._count(sent)) > self._tokens:
                return self._note(media, "the budget has no room for more images in this message")
            self._tokens -= tokens
        self._taken[kind] += 1
        self._bytes -= sent.encoded_size
        self._pages -= _pages(media) if rules.most_pages else 0
        return sent

    def _count(self, image: Media) -> int:
        """Kept apart from the count that the request's own counter keeps on the part."""
        key, kept = (self._format, self._rules.counted_as), vars(image).get("_tokens")
        if kept is None or kept[0] != key:
            kept = vars(image)["_tokens"] = key, self._counter.part(image)
        return cast(int, kept[1])

    def _affordable_side(self, images: list[Media]) -> int:
        """The longest side at which all the images fit their tokens, or else the most of them."""

        def tokens(image: Media, side: int) -> int:
            whole, size = self._count(image), _size(image)
            if max(size) <= side:
                return whole
            width, height = (max(round(one * side / max(size)), 1) for one in size)
            return min(whole, self._counter.rules.image(width, height))

        def needed(side: int) -> int:
            return max(sum(tokens(image, side) for image in images), self._tokens)

        if needed(self._side) == self._tokens:
            return self._side
        return min([self._side, *(one for one in _SMALLER_SIDES if one < self._side)], key=needed)

    def _image(self, media: Media) -> Media | None:
        size = _size(media)
        if max(size) <= self._side and media.encoded_size <= self._image_bytes:
            return media
        data = media.content or b""
        if not all(size) or (work := work_of(data, size)) > min(MOST_PIXELS, self._work):
            return None
        self._work -= work
        limits = min(self._side, _LARGEST_SCALED_SIDE), self._image_bytes // 4 * 3
        kept = vars(media).get("_scaled")
        if kept is None or kept[0] != limits:
            small = scaled(data, *limits)
            image = Media("image", image_type(small), small, name=media.name) if small else None
            kept = vars(media)["_scaled"] = limits, image
        if image := kept[1]:
            was, now = ("{}x{}".format(*one) for one in (size, _size(image)))
            self._report(f"an image of {was} is over the model's limits, and is sent anew at {now}")
        return image

    def _as_text(self, media: Media, why: str) -> Text:
        if (text := media.readable_text) is None or not text.strip():
            return self._note(media, why)
        self._report(f"a text document is carried as text: {why}")
        text = f"{media.name}:\n{text}" if media.name else text
        return cast(Text, vars(media).setdefault("_as_text", Text(text)))

    def _note(self, media: Media, why: str) -> Text:
        self._report(f"a note stands for this {media.kind}: {why}")
        return Text(f"{stand_in(media).text[:-1]}; {why}]")


def _fair_share(images: list[Media], room: int) -> int:
    """The largest size for an image at which all of them fit. Smaller ones stay as they are."""
    sizes = sorted(image.encoded_size for image in images)
    for index, size in enumerate(sizes):
        if size > (share := room // (len(sizes) - index)):
            return share
        room -= size
    return _NO_LIMIT


def _size(image: Media) -> tuple[int, int]:
    """An image's width and height, or zeros if they cannot be read."""
    if "_size" not in vars(image):
        vars(image)["_size"] = image_size(image.content or b"") or (0, 0)
    return cast(tuple[int, int], vars(image)["_size"])


def _pages(media: Media) -> int:
    if media.mime != "application/pdf":
        return int(media.kind == "image")
    if "_pages" not in vars(media):
        vars(media)["_pages"] = measure_pdf(media.content or b"").pages
    return cast(int, vars(media)["_pages"])
