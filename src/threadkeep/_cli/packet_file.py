"""Reads a packet, or permissions, from a file. An error names the line."""

import re
from collections.abc import Iterator
from itertools import islice

from threadkeep._cli.json_file import MOST_WRAPPERS, Node, name_of, read_json
from threadkeep._errors import InputError, VersionError
from threadkeep._handover.packet import SECTIONS, Packet, from_value
from threadkeep._handover.permissions import Permissions
from threadkeep._plain import Json


def read_packet(file: str) -> Packet:
    """It may stand inside other objects, as in an API's answer."""
    top = _only_value(file)
    node, *others = list(islice(_packets_in(top), 2)) or [top]
    if others:
        raise others[0].error("is a second packet. Keep one to a file.")
    if type(node.value) is dict:
        _lower_speakers(node.value)
    try:
        return from_value(node.value)
    except (InputError, VersionError) as error:
        raise type(error)(f"{_blamed(node, str(error)).where()}: {error}") from None


def read_permissions(file: str) -> Permissions:
    node = _only_value(file)
    try:
        return Permissions.from_dict(node.value)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None


def _only_value(file: str) -> Node:
    nodes = list(islice(read_json(file), 2))
    if not nodes:
        raise InputError(f"{name_of(file)} is empty.")
    if len(nodes) > 1:
        raise InputError(f"{nodes[1].where()}: a second JSON value starts. Keep one to a file.")
    return nodes[0]


def _packets_in(node: Node) -> Iterator[Node]:
    if type(node.value) is dict and "lineage" in node.value:
        yield node
    elif type(node.value) in (dict, list) and len(node.path) < MOST_WRAPPERS:
        for child in node.children():
            yield from _packets_in(child)


def _lower_speakers(packet: Json) -> None:
    for name in ("goal", "next_action", "identifiers", *SECTIONS):
        held = packet.get(name)
        for item in held if type(held) is list else [held]:
            if type(item) is dict and type(item.get("by")) is str:
                item["by"] = item["by"].strip().lower()


def _blamed(node: Node, message: str) -> Node:
    """The value that a message points at, as in "at `$.decisions[1].by`"."""
    path = re.search(r"`\$([\w.\[\]]*)`", message)
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path[1] if path else ""):
        try:
            node = node.child(name or int(index))
        except (LookupError, TypeError):
            break
    return node
