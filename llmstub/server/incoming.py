"""A request's bytes as something to log and to answer. No I/O, and no input makes it raise."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from llmstub.core import fastjson, limits
from llmstub.core.conversation import Conversation
from llmstub.core.credentials import REDACTED, is_credential, redact_query
from llmstub.core.errors import BadRequest
from llmstub.core.text import shorten
from llmstub.dialects import ROUTES, route_for, spoken_by
from llmstub.dialects.base import Target

_ROUTES = ", ".join(f"POST …{route.ending}" for route in ROUTES) + ", GET …/models"


class Incoming:
    __slots__ = (
        "_conversation",
        "body",
        "code",
        "dialect",
        "fields",
        "headers",
        "method",
        "path",
        "query",
        "raw",
        "refused",
        "route",
        "text",
    )

    def __init__(self, method: str, path: str, query: str, headers: dict[str, str]) -> None:
        self.method, self.path, self.query, self.headers = method, path, query, headers
        self.route = route = route_for(path)
        self.dialect = route.dialect if route else spoken_by(path, query, headers)
        self.body: Any = None
        self.raw: str | None = None
        self.text = b"null"
        self.fields: dict[str, Any] = {"headers": headers}
        """Its keys in the log line, beside the body."""
        if query:
            self.fields["query"] = redact_query(query)
        self._conversation: Conversation | None = None
        self.refused: BadRequest | None = None
        self.code = ""
        if route is None or method != "POST":
            self.refuse("route_unknown", no_route(method, path))

    def refuse(self, code: str, why: BadRequest, overrule: bool = False) -> None:
        if self.refused is None or overrule:
            self.code, self.refused = code, why

    def read(self, data: bytes, limit: int, exact_integers: bool) -> None:
        try:
            if "content-encoding" in self.headers:
                data = _decoded(data, self.headers["content-encoding"].lower(), limit)
            self.body, self.text, lone = fastjson.parse(data, exact_integers)
        except (BadRequest, ValueError) as error:
            self.keep_raw(data)
            not_json = BadRequest(f"The request body is not valid JSON: {error}.")
            self.refuse("request_malformed", error if isinstance(error, BadRequest) else not_json)
            return
        if self.route and not self.refused:
            try:
                self._conversation = self.route.read(Target(self.path, self.query, lone), self.body)
            except BadRequest as error:
                self.refuse("request_malformed", error.with_traceback(None))

    def keep_raw(self, data: bytes) -> None:
        self.raw = self.fields["raw"] = data.decode(errors="replace")
        if "\ufffd" in self.raw:
            self.fields["raw_base64"] = base64.b64encode(data).decode()


def redacted_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for pair in pairs:
        name, value = _redacted(pair)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


@lru_cache(maxsize=256)  # A client sends nearly the same headers every time.
def _redacted(pair: tuple[bytes, bytes]) -> tuple[str, str]:
    name, value = pair[0].decode("latin-1"), pair[1].decode("utf-8", "replace")
    if is_credential(name) or value.startswith(("Bearer ", "Basic ", "sk-")):
        return name, REDACTED
    start, mark, query = value.partition("?")  # A referrer, or the URL that a proxy was asked for.
    return name, f"{start}?{redact_query(query)}" if mark else value


def no_route(method: str, path: str) -> BadRequest:
    message = f"There is no route {method} {shorten(path)}. The routes are {_ROUTES}."
    return BadRequest(message, status=404)


def too_large(limit: int) -> BadRequest:
    message = f"The request body is larger than {limit // limits.MB} MB; --max-body raises that."
    return BadRequest(message, status=413)


def _decoded(data: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "identity":
        return data
    if encoding not in ("gzip", "x-gzip", "deflate"):
        message = f"The content encoding {shorten(encoding, 40)} is not read; gzip and deflate are."
        raise BadRequest(message, status=415)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With either header.
    try:
        plain = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise BadRequest(f"The request body is not valid {encoding}: {error}.") from None
    if len(plain) > limit:
        raise too_large(limit)
    if not inflater.eof or inflater.unused_data:
        raise BadRequest(f"The request body is not one whole {encoding} stream.")
    return plain
