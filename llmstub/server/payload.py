"""The body of a request to a backend, as a value to compare and a text to keep. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from llmstub.core import jsontext, limits, unpack
from llmstub.core.credentials import redact_assignments, redact_fields

_LARGEST = limits.BODY_MB * limits.MB
# With less room than this for each of its items, a list or an object is kept as one digest.
_LEAST_ROOM = 100
_DEEPEST_SHRINKING = 8


class Payload(NamedTuple):
    """It holds no credentials."""

    value: Any
    """None if the body is neither JSON nor a form."""
    text: str

    @classmethod
    def of(cls, value: Any) -> "Payload":
        """The text is still JSON if the value is too large to keep."""
        return cls(value, jsontext.dumps(_shrunk(value, limits.EFFECT_BYTES)))


def read_payload(body: bytes, headers: Mapping[str, str]) -> Payload:
    encoding = headers.get("content-encoding", "").strip().lower()
    if encoding in unpack.ENCODINGS:
        with suppress(unpack.Damaged, unpack.TooLarge):
            body = unpack.unpack(body, encoding, _LARGEST)
    if len(body) <= _LARGEST:
        with suppress(RecursionError):
            if payload := _parsed(body, headers.get("content-type", "")):
                return payload
    return Payload(None, redact_assignments(body[: limits.EFFECT_BYTES].decode(errors="replace")))


def digest(data: str | bytes) -> str:
    encoded = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return f"[digest {blake2b(encoded, digest_size=8).hexdigest()}]"


def _parsed(body: bytes, content_type: str) -> Payload | None:
    text, kind = body.decode(errors="replace"), content_type.partition(";")[0].strip().lower()
    value = jsontext.loads_or(text)
    if value is not None:  # curl and urllib call any body a form.
        redacted = redact_fields(value)
        is_kept_as_it_came = redacted == value and len(body) <= limits.EFFECT_BYTES
        return Payload(value, text) if is_kept_as_it_came else Payload.of(redacted)
    if kind == "application/graphql":
        fields: dict[str, Any] = {"query": text}
    elif kind == "application/x-www-form-urlencoded" and "=" in text:
        fields = _fields(parse_qsl(text, keep_blank_values=True))
    elif kind.startswith("multipart/"):
        fields = _fields(_parts(body, content_type))
    else:
        return None
    return Payload.of(redact_fields(fields)) if fields else None


def _fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated field is a list."""
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in grouped.items()}


def _parts(body: bytes, content_type: str) -> Iterator[tuple[str, Any]]:
    """A file is known by its name and a digest."""
    # Few effects are uploads, so this is loaded on first use.
    from email import message_from_bytes

    message = message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode("latin-1") + body)
    for part in message.walk() if message.is_multipart() else ():
        if isinstance(content := part.get_payload(decode=True), bytes):
            name = str(part.get_param("name", "part", "content-disposition"))
            if filename := part.get_filename():
                yield name, {"filename": filename, "content": digest(content)}
            else:
                yield name, content.decode(errors="replace")


def _shrunk(value: Any, room: int, depth: int = 0) -> Any:
    """The value in about so many bytes. Its small fields stay, and large ones become digests."""
    text = jsontext.dumps(value)
    if len(text.encode()) <= room:
        return value
    if isinstance(value, dict | list) and value and depth < _DEEPEST_SHRINKING:
        names = len(jsontext.dumps(list(value)).encode()) if isinstance(value, dict) else 0
        share = (room - names) // len(value) - 2
        if share >= _LEAST_ROOM and isinstance(value, list):
            return [_shrunk(item, share, depth + 1) for item in value]
        if share >= _LEAST_ROOM and isinstance(value, dict):
            return {name: _shrunk(item, share, depth + 1) for name, item in value.items()}
    return digest(text)
