"""Reads a DynamoDB URL. No error here quotes it, in case someone has put a secret in it."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from threadkeep._errors import InputError

_URL = re.compile(r"dynamodb://([A-Za-z0-9_.-]{3,255})/?(?:\?(.*))?")
_OPTIONS = {
    "bucket": r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
    "region": r"[a-z0-9-]+",
    "endpoint_url": r"https?://[^@?\s]+",
    "prefix": r"[!-~]{1,512}",
}
_FORM = (
    "Write it as dynamodb://TABLE?bucket=NAME, optionally with region, endpoint_url and prefix. "
    "Credentials come from boto3's usual sources, never from the URL."
)


@dataclass(frozen=True)
class TableAddress:
    table: str
    prefix: str
    bucket: str | None = None
    region: str | None = None
    endpoint_url: str | None = None


def parse(url: str) -> TableAddress:
    match = _URL.fullmatch(url) if isinstance(url, str) else None
    if match is None:
        raise InputError(f"The DynamoDB URL names no valid table. {_FORM}")
    options = dict(parse_qsl(match[2] or "", keep_blank_values=True))
    for name, value in options.items():
        if name not in _OPTIONS:
            raise InputError(f"The DynamoDB URL has an unknown option. {_FORM}")
        if not re.fullmatch(_OPTIONS[name], value):
            raise InputError(f"The DynamoDB URL's {name} is not valid. {_FORM}")
    prefix = options.pop("prefix", match[1]).rstrip("/") + "/"
    return TableAddress(match[1], prefix, **options)
