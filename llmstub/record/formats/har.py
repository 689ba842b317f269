"""HTTP archives, as browsers, proxies and Polly.JS write them."""

import base64
from contextlib import suppress
from datetime import datetime
from typing import Any

from llmstub.core import jsontext
from llmstub.dialects.shapes import Json, object_or_empty
from llmstub.record.formats.exchanges import Exchange, Headers, as_bytes, read_exchanges
from llmstub.record.formats.source import Source
from llmstub.record.steps import Recorded


def read(source: Source) -> list[Recorded] | None:
    entries = object_or_empty(object_or_empty(source.data).get("log")).get("entries")
    if type(entries) is not list:
        return None
    return read_exchanges(source.path, _in_order(entries), _exchange, "HAR")


def _in_order(entries: list[Any]) -> list[tuple[int, Any]]:
    """The format allows any order, and Polly.JS sorts the entries by a digest."""
    numbered = list(enumerate(entries))
    with suppress(KeyError, TypeError, ValueError):
        return sorted(numbered, key=lambda pair: datetime.fromisoformat(pair[1]["startedDateTime"]))
    return numbered


def _exchange(entry: Json) -> Exchange:
    request, response = entry["request"], entry["response"]
    content = response.get("content") or {}
    content_type = ("content-type", content.get("mimeType") or "")
    return Exchange(
        method=request["method"],
        url=request["url"],
        request_headers=_headers(request),
        request_body=_body(request.get("postData") or {}),
        status=int(response["status"]),
        headers=[content_type, *_headers(response)],
        body=_body(content),
    )


def _headers(message: Json) -> Headers:
    return [(header["name"], str(header["value"])) for header in message.get("headers") or ()]


def _body(content: Json) -> bytes | None:
    text = content.get("text")
    if not text:  # Browsers leave out the body of a stream, and of any call once they forget it.
        return b"" if text == "" and not content.get("size") else None
    # Polly.JS saves a binary body as a JSON array of its chunks, in hex before its version 6.
    if content.get("_isBinary"):
        return b"".join(map(bytes.fromhex, _chunks(text)))
    if content.get("encoding") == "base64":
        return b"".join(map(base64.b64decode, _chunks(text)))
    return as_bytes(text)


def _chunks(text: str) -> list[str]:
    return list(jsontext.loads(text)) if text.startswith("[") else [text]
