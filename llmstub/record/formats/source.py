"""Reading the file to import as data, before its kind is known."""

from typing import Any, NamedTuple

from llmstub.core import jsontext, limits, unpack
from llmstub.core.errors import ScriptError
from llmstub.dialects.shapes import Json, objects
from llmstub.script import files

LIMIT = limits.BODY_MB * limits.MB


class Source(NamedTuple):
    path: str
    data: Any
    """The file as one value, or None for JSON Lines."""
    lines: list[Json]
    """The objects of JSON Lines. Those of an array, and a lone object, count as lines too."""
    torn_line: int | None = None
    """The number of a last line that its writer did not finish."""


class Unreadable(ScriptError):
    """A file that is not as any kind which is read."""


def read_source(path: str) -> Source:
    raw = files.read_bytes(path, LIMIT)
    if len(raw) > LIMIT:
        raise ScriptError(f"{path} is larger than the limit of {limits.BODY_MB} MB.")
    if raw.startswith(unpack.GZIP_MAGIC):
        raw = _unzipped(raw, path)
    try:
        text = files.text_of(raw, path)
        if _is_json_lines(text):
            return _from_lines(text, path)
        data = files.parse_text(text, path, foreign=True).data
    except ScriptError as error:
        # Its hint is for the author of a script.
        raise Unreadable(error.message) from None
    return Source(path, data, [data] if type(data) is dict else objects(data))


def too_large(path: str) -> ScriptError:
    return ScriptError(f"{path} unpacks to more than the limit of {limits.BODY_MB} MB.")


def _unzipped(raw: bytes, path: str) -> bytes:
    try:
        return unpack.unpack(raw, "gzip", LIMIT)
    except unpack.TooLarge:
        raise too_large(path) from None
    except unpack.Damaged:
        raise ScriptError(f"{path} is a gzip file that is damaged or cut short.") from None


def _is_json_lines(text: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    return bool(rest) and type(jsontext.loads_or(first)) is dict


def _from_lines(text: str, path: str) -> Source:
    lines = text.rstrip().split("\n")
    found = []
    for number, line in enumerate(lines, 1):
        # Files that were joined keep the byte order mark of each.
        line = line.lstrip("\ufeff")
        if not line.strip():
            continue
        value = jsontext.loads_or(line)
        if type(value) is dict:
            found.append(value)
        elif number == len(lines):
            return Source(path, None, found, torn_line=number)
        else:
            raise ScriptError(f"{path}, line {number}: it is not a JSON object.")
    return Source(path, None, found)
