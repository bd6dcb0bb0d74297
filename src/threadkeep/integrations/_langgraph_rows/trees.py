"""A graph's values as stored: trees of plain data. This is part of the stored format.

A node {"@": [tag, ...]} with a number for its tag points at another row or at entries; one with a
name stands for an object, which only the adapter builds.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, Final

import msgspec

from threadkeep.integrations._langgraph_rows.borrowed import (
    MAX_DEPTH,
    Json,
    compress,
    damaged,
    expand,
    pack,
)

NODE: Final = "@"
QUOTE: Final = "quote"  # the name of a node that stands for a text within an entry
ATOMS: Final = frozenset({str, int, float, bool, bytes, type(None)})
DIGEST_BYTES: Final = 12

_DEFLATED = b"\2"
_DEFLATE_BELOW = 2048
# Checkpoints are small and alike, so they shrink only against a dictionary. Never change it.
_DICTIONARY = (
    b"\xacHumanMessage\xa9AIMessage\xabToolMessage\xa7content\xaatool_calls\xa9tool_call"
    b"\xactool_call_id\xa4name\xa4args\xa4type\xa4role\xa4user\xb1response_metadata\xa2id"
    b"\xaeusage_metadata\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xaemodel_provider"
    b"\xbdcounters_since_delta_snapshot\xa5tuple\xa4Send\xa9Interrupt\xa5value\xa6run_id"
    b"\xad__interrupt__\xaa__resume__\xae__pregel_tasks\xa6update\x91\x81\xa1@\x92\x02\xc4\x0c"
    b"~__pregel_push, 0000000000, \xb5~__pregel_pull, agent\xafbranch:to:agent\xa5agent"
    b"\x91\xa9__start__\x84\xa6source\xa5input\xa4step\xa9__start__\x81\xa8messages\x91\x81\xa1@"
    b"\xb9~__pregel_pull, __start__\xb5~__pregel_pull, tools\xb5~__pregel_pull, model"
    b"\x92\x93\x00\xa8messages\x91\x81\xa1@\x93\x03\x93\x01\xafbranch:to:tools\xc0"
    b"\x93\x01\xafbranch:to:model\xc0\xc0\x91\x93\xc4\x11\x01\x97\xa0\xc4\x11\x01"
    b"\xc3\x94\xa9__start__\xa8messages\xafbranch:to:model\xafbranch:to:tools"
    b"\x84\xa9__input__\x90\xa9__start__\x91\xa9__start__\xa5model\x91\xafbranch:to:model"
    b"\xa5tools\x91\xafbranch:to:tools\x82\xa1v\x04\xb0updated_channels"
    b"\x92\xafbranch:to:model\xa8messages\x84\xa6source\xa4loop\xa4step\xa7parents\x80\xa7user_id"
    b"\x82\xa8messages\x91\x81\xa1@\x93\x03\x01"
)


class Pointer(IntEnum):
    """What a node points at. Inside a list, a CHUNK, RUN or GROUP stands for several members."""

    VALUE = 0  # digest: a row that holds a value
    CHUNK = 1  # digest: a row that holds part of a list
    MESSAGE = 2  # digest: a row that holds a message, or a RUN once the message has an entry
    RUN = 3  # first, last: the first entry, and every MESSAGE entry after it up to the last
    GROUP = 4  # entries that together are one reply
    TRANSCRIPT = 5  # the row's digest, the transcript's id, and how many of its entries


def link(kind: Pointer, *fields: Any) -> Json:
    return {NODE: [kind.value, *fields]}


def read_link(tree: Any) -> list[Any] | None:
    node = tree.get(NODE) if type(tree) is dict else None
    return node if node is not None and type(node[0]) is int else None


def is_quote(tree: Any) -> bool:
    match tree:
        case {"@": [str(name), [{"@": [Pointer.RUN, *_]}, int(), *_]]}:
            return name == QUOTE
    return False


def is_plain(tree: Any, depth: int = 0) -> bool:
    """Whether a list or dict is well formed and has no node, and so stands for itself."""
    members = tree
    if type(tree) is dict:
        if NODE in tree:
            return False
        for key in tree:
            if type(key) is not str:
                return False
        members = tree.values()
    elif type(tree) is not list:
        return False
    for member in members:
        if type(member) not in ATOMS and not (depth < MAX_DEPTH and is_plain(member, depth + 1)):
            return False
    return True


def links_in(tree: Any) -> Iterator[list[Any]]:
    left = [tree]
    while left:
        if node := read_link(tree := left.pop()):
            yield node
        elif type(tree) in (dict, list):
            left += tree.values() if type(tree) is dict else tree


def substitute(tree: Any, swap: Callable[[list[Any]], Any]) -> Any:
    """A copy in which each node is what `swap` gives for it, unless that is None."""
    if type(tree) is list:
        return [substitute(member, swap) for member in tree]
    if type(tree) is not dict:
        return tree
    if NODE in tree and (other := swap(tree[NODE])) is not None:
        return other
    return {key: substitute(member, swap) for key, member in tree.items()}


def is_tree(tree: Any, *, linked: bool = True, depth: int = 0) -> bool:
    """Whether it is well formed. Unless it is `linked`, it has to stand alone."""
    members: Any = tree
    if type(tree) is dict and NODE in tree:
        match tree[NODE] if len(tree) == 1 and type(tree[NODE]) is list else None:
            case [str(), state]:
                members = [state]
            case [tag, *fields] if linked and type(tag) is int:
                return _is_link(tag, fields)
            case _:
                return False
    elif type(tree) is dict:
        members = tree.values()
        if not set(map(type, tree)) <= {str}:
            return False
    elif type(tree) is not list:
        return type(tree) in ATOMS
    return depth <= MAX_DEPTH and all(
        is_tree(member, linked=linked, depth=depth + 1)
        for member in members
        if type(member) not in ATOMS
    )


def _is_link(tag: int, fields: list[Any]) -> bool:
    kinds = [*map(type, fields)]
    if tag == Pointer.RUN:
        return kinds == [int, int] and 0 < fields[0] <= fields[1]
    if tag == Pointer.GROUP:
        return set(kinds) == {int} and min(fields) > 0
    if tag == Pointer.TRANSCRIPT:
        fits = kinds == [bytes, str, int] and fields[2] >= 0
    else:
        fits = tag in (Pointer.VALUE, Pointer.CHUNK, Pointer.MESSAGE) and kinds == [bytes]
    return fits and len(fields[0]) == DIGEST_BYTES


def encode(tree: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(tree)
    except (UnicodeEncodeError, OverflowError):
        return pack(_as_lists(tree), inline=True).data


def _as_lists(tree: Any) -> Any:
    return [_as_lists(member) for member in tree] if isinstance(tree, tuple | list) else tree


def digest(encoded: bytes) -> bytes:
    return hashlib.sha256(encoded).digest()[:DIGEST_BYTES]


def shrink(tree: Any) -> bytes:
    if len(data := encode(tree)) >= _DEFLATE_BELOW:
        return compress(data)
    deflater = zlib.compressobj(wbits=-12, memLevel=4, zdict=_DICTIONARY)
    return _DEFLATED + deflater.compress(data) + deflater.flush()


def unshrink(stored: bytes) -> bytes:
    """The encoded tree."""
    if not stored.startswith(_DEFLATED):
        return expand(stored)
    try:
        return zlib.decompressobj(-12, _DICTIONARY).decompress(stored[1:], _DEFLATE_BELOW)
    except zlib.error as error:
        raise damaged(f"A checkpoint cannot be decompressed ({error})") from error
