"""Parses a transcript file: recognises its kind, and has that kind's reader read it."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from types import ModuleType

from threadkeep._errors import InputError, ThreadkeepError
from threadkeep._parsing.files import STDIN, chunks_of, name_of, open_file
from threadkeep._parsing.json_text import Node, records_in
from threadkeep._providers.base import Format
from threadkeep._transcripts.archive import SIGNATURES, Archive
from threadkeep._transcripts.conversation import Conversation, fingerprint
from threadkeep._transcripts.readers import (
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    mem0,
    openhands,
    sharegpt,
    swe_agent,
)
from threadkeep._transcripts.readers.plain import wrappers
from threadkeep._transcripts.readers.plain.shapes import KINDS
from threadkeep._transcripts.source import Source

MAX_TRANSCRIPT_BYTES = 16 * 2**30

# Each has a NAME, `recognises(record)` and `read(records, source)`.
_READERS = (chatgpt, claude_ai, codex, claude_code, openhands, swe_agent, mem0)
_LISTS = ("conversations", "results", "memories", "data")
# A log may open with lines that say nothing of its kind.
_RECORDS_SAMPLED, _CHARS_SAMPLED = 100, 2**20

Progress = Callable[[int, int | None], object]
"""Is told how many bytes of a file were read, and of how many if that is known."""


def read_conversations(path: str, format: Format | None = None) -> list[Conversation]:
    """Read and check every conversation of a file. InputError names the file, line and place."""
    return [conversation for _, conversation in conversations_in([Source(path, format)])]


def conversations_in(
    sources: Sequence[Source], progress: Callable[[float], object] | None = None
) -> Iterator[tuple[Source, Conversation]]:
    """Read conversations one by one, and note in each source what was found and skipped."""

    def advance(files: int, done: int, size: int | None) -> None:
        if progress and size:
            progress((files + min(done / size, 1)) / len(sources))

    for number, source in enumerate(sources):
        yield from ((source, one) for one in _in_file(source, partial(advance, number)))
        source.skip("empty files", not source.kinds)  # an agent leaves some among its logs
    if sources and not any(source.kinds for source in sources):
        raise InputError(f"{name_of(sources[0].path)} is empty. {KINDS}")


def _in_file(source: Source, progress: Progress) -> Iterator[Conversation]:
    number, ids = 0, Counter[str]()
    for name, chunks in _texts(source, progress):
        for _, records in groupby(records_in(chunks, name), key=lambda node: node.array):
            for conversation in _read(records, source):
                number += 1
                conversation.id = conversation.id or _default_id(source.path, number, conversation)
                if conversation.kind == sharegpt.NAME:  # data sets that were merged repeat ids
                    ids[conversation.id] += 1
                    conversation.id += f"-{n}" if (n := ids[conversation.id]) > 1 else ""
                source.kinds[conversation.kind] += 1
                yield conversation


def _texts(source: Source, progress: Progress) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Give the file's name and bytes or, if it is a zip, those of the conversations in it."""
    name, done = name_of(source.path), 0

    def counted(chunks: Iterable[bytes], total: int | None) -> Iterator[bytes]:
        nonlocal done
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            progress(done, total)

    with open_file(source.path, MAX_TRANSCRIPT_BYTES) as file:
        chunks = chunks_of(file, name, MAX_TRANSCRIPT_BYTES)
        if not (first := next(chunks, b"")).startswith(SIGNATURES):
            size = None if source.path == STDIN else Path(source.path).stat().st_size
            yield name, counted(chain([first], chunks), size or None)
            return
        archive = Archive(file, name)
        source.attachment = archive.attachment
        for member, chunks in archive.conversations():
            yield member, counted(chunks, archive.size)
        source.skip("other files in the zip", archive.unread)


def _read(records: Iterator[Node], source: Source) -> Iterator[Conversation]:
    sample, chars = [], 0
    for record in records:
        sample.append(record)
        if len(sample) >= _RECORDS_SAMPLED or (chars := chars + len(record.text)) > _CHARS_SAMPLED:
            break
    nodes: Iterable[Node] = chain(sample, records)
    reader = _reader_of(node.value for node in sample)
    if not reader and type(first := sample[0].value) is dict:
        for key in (key for key in _LISTS if type(first.get(key)) is list):
            if reader := _reader_of(first[key][:_RECORDS_SAMPLED]):
                nodes = _listed(nodes, key, source)
                break
    last = sample[0]

    def followed() -> Iterator[Node]:
        nonlocal last
        for last in nodes:  # noqa: UP028
            yield last

    try:
        if reader is None:
            yield from wrappers.read(followed(), source)
            return
        source.kinds[reader.NAME] += 0
        for conversation in reader.read(followed(), source):
            conversation.kind = reader.NAME
            if conversation.turns or conversation.memories:
                yield conversation
            else:
                source.skip("empty conversations")
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        # Readers take their kind's fields for granted, so that each stays short.
        if isinstance(error, ThreadkeepError):
            raise
        fault = f"lacks {error}" if type(error) is KeyError else f"has a wrong type ({error})"
        raise InputError(
            f"{last.where()}: this is not as {reader.NAME if reader else 'its library'} writes it: "
            f"something here or before it {fault}. Correct it, or export it again."
        ) from error


def _reader_of(values: Iterable[object]) -> ModuleType | None:
    objects = (value for value in values if type(value) is dict)
    return next((one for value in objects for one in _READERS if one.recognises(value)), None)


def _listed(pages: Iterable[Node], key: str, source: Source) -> Iterator[Node]:
    for page in pages:
        for other, value in page.value.items():
            if other != key and type(value) is list:
                source.skip(f"items under {other!r}", len(value))
        yield from page.child(key).children()


def _default_id(path: str, number: int, conversation: Conversation) -> str:
    if path == STDIN:
        digest = hashlib.sha256(b"".join(map(fingerprint, conversation.turns)))
        return f"import-{digest.hexdigest()[:12]}"
    # The first has no number, so that it keeps its id when the file grows.
    # macOS may spell a Korean file name letter by letter, which no keyboard types.
    return unicodedata.normalize("NFC", Path(path).stem) + (f"-{number}" if number > 1 else "")
