"""AWS's binary event stream.

A message is its total length, the length of its headers and a CRC of those two; then the headers
and the payload; and last a CRC of all that.
"""

import base64
import struct
import zlib

from llmstub.core import fastjson, jsontext
from llmstub.dialects.framing import Event, Framing

_PRELUDE = struct.Struct(">III")
_CRC = struct.Struct(">I")
_STRING = 7  # The type of a header's value. Bedrock sends no other.
_DAMAGED = b"<a damaged message>"


class EventStream(Framing):
    """An event is read back as ``{NAME: PAYLOAD}``, and an exception as ``{"error": ...}``."""

    content_type = "application/vnd.amazon.eventstream"

    def frame(self, event: Event, is_first: bool) -> bytes:
        kind = "exception" if event.name.endswith("Exception") else "event"
        headers = {
            f":{kind}-type": event.name,
            ":content-type": "application/json",
            ":message-type": kind,
        }
        packed = b"".join(_header(name.encode(), value.encode()) for name, value in headers.items())
        payload = event.encoded()
        lengths = struct.pack(">II", _PRELUDE.size + len(packed) + len(payload) + 4, len(packed))
        message = lengths + _CRC.pack(zlib.crc32(lengths)) + packed + payload
        return message + _CRC.pack(zlib.crc32(message))

    def split(self, received: bytes) -> tuple[list[bytes], bytes]:
        found: list[bytes] = []
        start = 0
        while len(received) - start >= _PRELUDE.size:
            length, headers_length, crc = _PRELUDE.unpack_from(received, start)
            is_sound = crc == zlib.crc32(received[start : start + 8])
            if not is_sound or length < _PRELUDE.size + headers_length + _CRC.size:
                return [*found, _DAMAGED], b""
            if start + length > len(received):
                break
            inner = received[start + _PRELUDE.size : start + length - _CRC.size]
            found.append(self._data(_headers(inner[:headers_length]), inner[headers_length:]))
            start += length
        return found, received[start:]

    def _data(self, headers: dict[str, str], payload: bytes) -> bytes:
        value = jsontext.loads_or(payload)
        if type(value) is not dict:
            return _DAMAGED
        if headers.get(":message-type") == "event":
            return fastjson.dumps({headers.get(":event-type", ""): value})
        kind = headers.get(":exception-type", "")
        return fastjson.dumps({"error": {"type": kind[:1].upper() + kind[1:], **value}})


class Chunks(EventStream):
    """The ``invoke`` route wraps each of a model's own events in one of Bedrock's."""

    def frame(self, event: Event, is_first: bool) -> bytes:
        if not event.name.endswith("Exception"):
            event = Event({"bytes": base64.b64encode(event.encoded()).decode()}, "chunk")
        return super().frame(event, is_first)

    def _data(self, headers: dict[str, str], payload: bytes) -> bytes:
        if headers.get(":event-type") != "chunk":
            return super()._data(headers, payload)
        try:
            return base64.b64decode(jsontext.loads(payload)["bytes"])
        except (ValueError, LookupError, TypeError):
            return _DAMAGED


def _header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(value)) + value


def _headers(packed: bytes) -> dict[str, str]:
    headers = {}
    while packed:
        name, packed = packed[1 : 1 + packed[0]], packed[1 + packed[0] :]
        if packed[:1] != bytes([_STRING]):
            break
        end = 3 + int.from_bytes(packed[1:3])
        headers[name.decode(errors="replace")] = packed[3:end].decode(errors="replace")
        packed = packed[end:]
    return headers
