"""Values as bytes: MessagePack, with tags for what it lacks and large parts moved out to blobs.

The tags are a closed list. Nothing in stored bytes can name a type or a module to load.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Final, TypeVar
from uuid import UUID

from msgspec import Raw
from msgspec.msgpack import Ext, decode, encode

from threadkeep._errors import ThreadkeepError
from threadkeep._plain import MAX_BYTES, Allowance, Refusal
from threadkeep._storage.database import damaged, newer

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

T = TypeVar("T")
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
MISREAD: Final = (*UNREADABLE, Refusal)
"""What code raises on meeting a value of the wrong shape."""

BLOB_BYTES: Final = 4096
_MAX_UNPACKED = 5 * MAX_BYTES  # four bytes a character, and room for the rest

_BLOB_SHA256, _SURROGATES, _BIG_INT, _PAIRS = range(4)
_COLLECTIONS: dict[type, int] = {tuple: 4, set: 5, frozenset: 6}


def _zone_of(value: datetime | time) -> "ZoneInfo | None":
    from zoneinfo import ZoneInfo  # slow to import, and few stores hold a datetime

    return value.tzinfo if isinstance(value.tzinfo, ZoneInfo) else None


def _datetime_parts(value: datetime) -> list[Any]:
    zone = named.key if (named := _zone_of(value)) else None
    return [value.isoformat(), zone, value.fold]


def _datetime_from(parts: list[Any]) -> datetime:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    value = datetime.fromisoformat(parts[0]).replace(fold=parts[2])
    try:
        return value.replace(tzinfo=ZoneInfo(parts[1])) if parts[1] else value
    except (ZoneInfoNotFoundError, OSError):
        return value  # this machine lacks the zone; the offset still gives the same moment


_SCALARS: dict[type, tuple[int, Callable[[Any], Any], Callable[[Any], Any]]] = {
    Decimal: (7, str, Decimal),
    UUID: (8, str, UUID),
    datetime: (9, _datetime_parts, _datetime_from),
    date: (10, date.isoformat, date.fromisoformat),
    time: (11, time.isoformat, time.fromisoformat),
    timedelta: (12, lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)),
}
_REVIVERS: dict[int, Callable[[Any], Any]] = {
    _SURROGATES: lambda data: data.decode("utf-8", "surrogatepass"),
    _BIG_INT: lambda data: int.from_bytes(data, signed=True),
    _PAIRS: dict,
    **{tag: kind for kind, tag in _COLLECTIONS.items()},
    **{tag: revive for tag, _, revive in _SCALARS.values()},
}
_LAST_TAG = max(_REVIVERS)


@dataclass(slots=True)
class Packed:
    """A value's bytes, and by digest the blobs that they point at."""

    data: bytes
    blobs: dict[bytes, bytes] = field(default_factory=dict)


def pack(value: object, place: str = "value", *, inline: bool = False) -> Packed:
    """Encode a value. One that would not come back the same raises InputError, with the field.

    `inline` makes no blobs, for a row that is not an entry.
    """
    packer = _Packer(inline)
    try:
        return Packed(encode(packer.tag(value, 0)[0]), packer.blobs)
    except Refusal as refusal:
        raise refusal.as_error(place) from None


def pack_plain(value: object) -> Packed:
    """Encode a value known to be plain JSON, as `pack` would but more quickly."""
    try:
        data = encode(value)
    except (UnicodeEncodeError, OverflowError):
        return pack(value)
    return Packed(data) if len(data) < BLOB_BYTES else pack(value)


def pack_fields(fields: dict[str, Any], *, split: str) -> Packed | None:
    """Quickly encode a record of JSON with tuples for lists. Each large field becomes a blob.

    So does each member of the field named `split`, which lets records share those that are equal.
    It returns None if a value needs a tag, which only `pack` gives.
    """
    blobs: dict[bytes, bytes] = {}

    def raw(value: object) -> Raw:
        packed = Packed(encode(value))
        packed = as_blob(packed) if len(packed.data) >= BLOB_BYTES else packed
        blobs.update(packed.blobs)
        return Raw(packed.data)

    try:
        parts = {
            name: [raw(one) for one in value] if name == split else raw(value)
            for name, value in fields.items()
        }
    except (UnicodeEncodeError, OverflowError):
        return None
    return Packed(encode(parts), blobs)


def as_blob(packed: Packed) -> Packed:
    """Move a packed value into a blob, whatever its size."""
    digest = hashlib.sha256(packed.data).digest()
    return Packed(encode(Ext(_BLOB_SHA256, digest)), {**packed.blobs, digest: packed.data})


class _Packer:
    # Room for the lists that an entry wraps round a value which was checked on its own.
    _WRAPPING = 4

    def __init__(self, inline: bool) -> None:
        self._inline = inline
        self.blobs: dict[bytes, bytes] = {}
        self._allowance = Allowance()

    def tag(self, value: Any, depth: int) -> tuple[Any, int]:
        """The value as MessagePack can hold it, and roughly its size."""
        tagged, size = self._tag(value, depth)
        if size < BLOB_BYTES or self._inline:
            return tagged, size
        data = encode(tagged)
        digest = hashlib.sha256(data).digest()
        self.blobs[digest] = data
        return Ext(_BLOB_SHA256, digest), len(digest)

    def _tag(self, value: Any, depth: int) -> tuple[Any, int]:
        kind = type(value)
        if kind is str or kind is bytes:
            self._allowance.spend(len(value))
            if kind is bytes or value.isascii():
                return value, len(value) + 1
            try:
                return value, len(value.encode())
            except UnicodeEncodeError:
                return Ext(_SURROGATES, encode(value.encode("utf-8", "surrogatepass"))), len(value)
        if kind is int and not -(2**63) <= value < 2**64:
            data = value.to_bytes(value.bit_length() // 8 + 1, signed=True)
            return Ext(_BIG_INT, encode(data)), len(data)
        if value is None or kind in (int, bool, float):
            return value, 3
        if kind is dict:
            return self._tag_dict(value, depth)
        if kind is list or kind in _COLLECTIONS:
            members, size = self._tag_members(enumerate(value), len(value), depth)
            return (members if kind is list else Ext(_COLLECTIONS[kind], encode(members))), size
        if kind is time and _zone_of(value):
            raise Refusal("is a time in a named zone, which would be lost. Store a datetime.")
        if kind in _SCALARS:
            code, flatten, _ = _SCALARS[kind]
            return Ext(code, encode(flatten(value))), 16
        if kind is Packed:
            self.blobs.update(value.blobs)
            return value.data, 0
        raise Refusal(
            f"is a {kind.__name__}, which would not come back as one. Store plain data instead, "
            "such as an enum's .value or a model's fields in a dict."
        )

    def _tag_dict(self, value: dict[Any, Any], depth: int) -> tuple[Any, int]:
        members, size = self._tag_members(value.items(), len(value), depth)
        names, name_size = self._tag_members(((key, key) for key in value), 0, depth)
        pairs = zip(names, members, strict=True)
        if all(type(name) is str for name in names):
            return dict(pairs), size + name_size
        return Ext(_PAIRS, encode(list(pairs))), size + name_size

    def _tag_members(self, members: Any, length: int, depth: int) -> tuple[list[Any], int]:
        self._allowance.enter(length, depth - self._WRAPPING)
        tagged, total = [], 1
        for key, member in members:
            try:
                one, size = self.tag(member, depth + 1)
            except Refusal as refusal:
                raise refusal.within(key) from None
            tagged.append(one)
            total += size
        return tagged, total


class _Unpacker:
    """Decodes a value and its blobs, up to a total size, since blobs can point at blobs."""

    __slots__ = ("_load_blob", "_size", "_texts")

    def __init__(self, load_blob: Callable[[bytes], bytes] | None) -> None:
        self._load_blob = load_blob
        self._size = 0
        self._texts: dict[bytes, str | bytes] = {}

    def revive(self, code: int, payload: memoryview) -> Any:
        if code == _BLOB_SHA256 and self._load_blob is not None:
            digest = bytes(payload)
            return self._blob(digest, self._load_blob(digest))
        if code > _LAST_TAG:
            raise newer("A value has a type")
        return _REVIVERS[code](decode(payload, ext_hook=self.revive))

    def _blob(self, digest: bytes, data: bytes) -> Any:
        # One that holds only pointers is short, and stands for no less than any other.
        self._size += max(len(data), BLOB_BYTES)
        if self._size > _MAX_UNPACKED:
            raise damaged("A stored value is larger than any that was written")
        value = self._texts.get(digest) or decode(data, ext_hook=self.revive)
        if isinstance(value, str | bytes):
            self._texts[digest] = value
        return value


def unpack(data: bytes, load_blob: Callable[[bytes], bytes] | None = None) -> Any:
    """Decode a packed value into a fresh copy."""
    try:
        return decode(data, ext_hook=_Unpacker(load_blob).revive)
    except ThreadkeepError:
        raise
    except UNREADABLE as error:
        raise damaged(f"A stored value cannot be read ({error!r:.100})") from error


def read_struct(data: bytes, kind: type[T]) -> T:
    """Decode one of our own fixed records."""
    try:
        return decode(data, type=kind)
    except UNREADABLE as error:
        raise damaged(f"A stored record cannot be read ({error})") from error
