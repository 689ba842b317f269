"""HTTP calls as a cassette or a HAR file saved them, and the steps that they give."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from llmstub.core import jsontext, unpack
from llmstub.core.conversation import Conversation
from llmstub.core.credentials import secrets_of
from llmstub.core.errors import BadRequest
from llmstub.dialects import route_for
from llmstub.dialects.base import Route, Target
from llmstub.record.formats.source import LIMIT, Unreadable, too_large
from llmstub.record.steps import UNREADABLE, Recorded
from llmstub.record.unscripted import no_step_for
from llmstub.record.upstream import UpstreamAnswer

Headers = list[tuple[str, str]]

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class Exchange(NamedTuple):
    method: str
    url: str
    request_headers: Headers
    request_body: bytes | None
    status: int
    headers: Headers
    body: bytes | None
    """None if it was not saved."""


def read_exchanges(
    path: str, entries: Iterable[tuple[int, Any]], exchange_of: Callable[[Any], Exchange], tool: str
) -> list[Recorded]:
    """``entries`` are the calls as the file has them, each with its number."""
    reader = _Reader()
    calls = []
    for number, entry in entries:
        try:
            calls.append(reader.read(exchange_of(entry))._replace(call=number))
        except unpack.TooLarge:
            raise too_large(path) from None
        except UNREADABLE as error:
            # The words of any other error may quote a header.
            lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
            raise Unreadable(f"{path}, call {number} is not as {tool} has one{lack}.") from None
    return calls


def as_bytes(body: str | bytes) -> bytes:
    return body if isinstance(body, bytes) else body.encode(errors="surrogatepass")


class _Reader:
    def __init__(self) -> None:
        # The limit is for all bodies together, as a small file can hold many.
        self._room = LIMIT

    def read(self, exchange: Exchange) -> Recorded:
        url = urlsplit(exchange.url)
        target = Target(unquote(url.path), url.query)
        sent = [(as_bytes(key.lower()), as_bytes(value)) for key, value in exchange.request_headers]
        return self._recorded(exchange, target).without(secrets_of(sent, url.path, url.query))

    def _recorded(self, exchange: Exchange, target: Target) -> Recorded:
        method, route = exchange.method.upper(), route_for(target.path)
        if method != "POST" or route is None or route.respond:
            return Recorded(None, no_step_for(method, target.path))
        conversation = _conversation(route, target, exchange.request_body)
        if conversation.errand:
            return Recorded(None, no_step_for(method, target.path))
        if exchange.body is None and exchange.status == 200:
            return Recorded(None, ["the whole answer, as the file does not hold its body"])
        headers = {name.lower(): value for name, value in exchange.headers}
        try:
            body = self._unpacked(exchange.body or b"", headers)
        except unpack.Damaged:
            return Recorded(None, ["the whole answer, as its packed body is damaged"])
        answer = UpstreamAnswer(route.dialect, conversation, exchange.status, headers)
        answer.add(body)
        return answer.recorded()

    def _unpacked(self, body: bytes, headers: dict[str, str]) -> bytes:
        """The header is taken out of ``headers`` unless it still holds for what is returned."""
        encoding = headers.get("content-encoding", "").strip().lower()
        if body.startswith(unpack.GZIP_MAGIC):
            encoding = "gzip"
        if _is_text(body):  # Many tools save the body unpacked, and keep the header.
            headers.pop("content-encoding", None)
        elif encoding in unpack.ENCODINGS:
            headers.pop("content-encoding", None)
            body = unpack.unpack(body, encoding, self._room)
            self._room -= len(body)
        return body


def _conversation(route: Route, target: Target, body: bytes | None) -> Conversation:
    try:
        return route.read(target, jsontext.loads_or(body or b""))
    except BadRequest:  # Cassettes are often saved with the request's body filtered out.
        return Conversation("")


def _is_text(body: bytes) -> bool:
    return not _CONTROL_BYTE.search(body) and body.decode(errors="replace").encode() == body
