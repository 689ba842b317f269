"""What can be told of an image or a file in base64 from its ends.

A history brings its megabytes again with every call, so nothing here reads them all.
"""

import base64
import re
import struct
from typing import NamedTuple

_END = 256
# A test's tool often returns a few bytes in place of a real file, which is no fault of the agent.
_LARGEST_PLACEHOLDER = 100
# Decoders differ on line breaks and on missing padding, so neither counts as a mistake.
_STANDARD = re.compile(r"[A-Za-z0-9+/\s]*[=\s]*")
_EITHER_ALPHABET = re.compile(r"[A-Za-z0-9+/_\s-]*[=\s]*")
_DATA_URL = re.compile(r"data:([^;,]{0,255})([^,]{0,255}),")
_STARTS = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF"),
}


class DataUrl(NamedTuple):
    media_type: str
    says_base64: bool
    data: str


def data_url(text: str) -> DataUrl | None:
    found = _DATA_URL.match(text)
    return found and DataUrl(found[1], found[2].endswith(";base64"), text[found.end() :])


def is_base64(data: str, may_be_url_safe: bool = False) -> bool:
    """An empty text is base64, and a data URL is not."""
    ends = data if len(data) <= 2 * _END else data[:_END] + data[-_END:]
    return bool((_EITHER_ALPHABET if may_be_url_safe else _STANDARD).fullmatch(ends))


def _size_of(data: str) -> int:
    """The number of bytes that it stands for."""
    return (len(data) - data[-2:].count("=")) * 3 // 4


def type_of(data: str) -> str | None:
    """The media type that its first bytes show, if that is a common image's or a PDF's."""
    start = _first_bytes(data)
    return next((name for name, magic in _STARTS.items() if magic.match(start)), None)


def is_not_of_type(data: str, media_type: str) -> bool:
    seen = type_of(data)
    return seen != media_type if seen else _size_of(data) > _LARGEST_PLACEHOLDER


def longest_side(data: str) -> int:
    """In pixels, for a PNG. Any other image gives 0."""
    start = _first_bytes(data)
    return max(struct.unpack(">II", start[16:])) if start[12:16] == b"IHDR" and start[23:] else 0


def _first_bytes(data: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(data[:32] + "==")
    except ValueError:
        return b""
