"""Masks the credentials in a structure of plain values."""

import re
from typing import Any

from threadkeep._privacy.filter import mask_credentials

_NAMES_A_NUMBER = re.compile("card|ssn|rrn|카드|주민", re.IGNORECASE)


def masked(value: Any, key: object = None) -> Any:
    """A copy with credentials masked. Keys are read too: "password" is what gives one away."""
    if type(value) is dict:
        return {name: masked(member, name) for name, member in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(masked(member, key) for member in value)
    if type(value) is bytes and value.isascii():
        return masked(value.decode(), key).encode()
    if type(value) is int and isinstance(key, str) and 0 < value < 10**19:
        # An id may look like a card's number, so a number is masked only on its key's word.
        text = str(value)
        is_told = _NAMES_A_NUMBER.search(key) or mask_credentials(text) == text
        return hidden if is_told and (hidden := masked(text, key)) != text else value
    if type(value) is not str:
        return value
    if (alone := mask_credentials(value)) != value or not isinstance(key, str):
        return alone
    lead = f'"{key}": "'
    keyed = mask_credentials(f'{lead}{value}"')
    return keyed[len(lead) :].removesuffix('"') if keyed.startswith(lead) else value
