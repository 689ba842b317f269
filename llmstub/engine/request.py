"""A request's bytes as something to log and to answer. No input makes it raise."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llmstub import dialects
from llmstub.core import fastjson, limits, unpack
from llmstub.core.conversation import Conversation, Refusal
from llmstub.core.credentials import redact_headers, redact_keys
from llmstub.core.errors import BadRequest
from llmstub.core.text import shorten
from llmstub.dialects import sequels, setups
from llmstub.dialects.base import SOCKET_METHOD, Dialect, Route, SocketSession, Target
from llmstub.dialects.rules import Checked, Setup
from llmstub.script.model import READ_METHODS

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Rejection(NamedTuple):
    """Why a request cannot be read as a call to a model."""

    code: str
    message: str
    status: int = 400
    param: str | None = None


_NOT_KEPT = Rejection("internal_error", "The request body was not kept.", 500)


class HttpRequest(NamedTuple):
    """A request as it came, credentials and all."""

    method: str
    path: str
    query: str = ""
    headers: Sequence[tuple[bytes, bytes]] = ()
    body: bytes | None = None
    """None if it was not kept."""
    defect: Rejection | None = None
    """Why the body could not be read whole."""
    can_cut: bool = True
    """Whether the server is able to cut this request's connection."""
    port: int = 0
    """The client's."""
    session: SocketSession | None = None
    """For a message on a WebSocket, what the provider would remember of that connection."""


@dataclass
class _Request:
    """What the log keeps of any request."""

    http: HttpRequest
    path: str
    headers: dict[str, str]
    """The path and the headers have their credentials redacted."""
    dialect: Dialect
    route: Route | None
    body: Any = None
    body_json: bytes = b"null"
    unparsed: bytes | None = None
    """The body, if it is not JSON."""
    held: list[Any] | None = None
    """The history that it goes on from, if its WebSocket holds that."""
    is_whole: bool = True
    """False if the client sent a body that the log cannot show as text."""
    agent: None = None
    """No agent has taken it yet."""

    @property
    def raw(self) -> str | None:
        return None if self.unparsed is None else self.unparsed.decode(errors="replace")

    @property
    def is_logged(self) -> bool:
        return self.http.method not in READ_METHODS


@dataclass(kw_only=True)
class Rejected(_Request):
    """A request that gets an error, whatever the script says."""

    rejection: Rejection
    conversation: None = None


@dataclass(kw_only=True)
class Lookup(_Request):
    """A GET or the like, such as for the list of models. It has no line in the log."""

    conversation: None = None


@dataclass(kw_only=True)
class ModelCall(_Request):
    """A request that its route could read."""

    route: Route
    conversation: Conversation
    setup: Setup
    known: sequels.Known | None = field(default=None, compare=False)
    """What is remembered of it for the call that goes on from it."""

    def refusals(self) -> list[Refusal]:
        """All that the provider would refuse in a call that asks for an answer."""
        if self.route.respond or self.conversation.setback or self.conversation.errand == "steer":
            return []
        passed = self.known.passed if self.known else 0
        checked = Checked(self.conversation, self.body, self.path, self.headers, passed)
        refusals = self.dialect.rules.refusals(checked, self.setup)
        if self.known and not refusals:
            self.known.note_that_it_passed()
        return refusals


ParsedRequest = Rejected | Lookup | ModelCall


def parse_request(
    http: HttpRequest,
    rejection: Rejection | None = None,
    max_body: int = limits.BODY_MB * limits.MB,
    exact_integers: bool = False,
) -> ParsedRequest:
    """``rejection`` is a reason that the server already has. The body is still read for the log."""
    headers = redact_headers(http.headers)
    route = dialects.route_for(http.path)
    dialect = route.dialect if route else dialects.spoken_by(http.path, http.query, headers)
    request = _Request(http, redact_keys(http.path), headers, dialect, route)
    rejection = http.defect or rejection
    if not request.is_logged:
        if rejection:
            return Rejected(**vars(request), rejection=rejection)
        return Lookup(**vars(request))
    if route is None or http.method not in ("POST", SOCKET_METHOD):
        rejection = rejection or no_route(http)
    if http.defect:
        request.unparsed = http.body
        # Of a client that left halfway, all that it did send is there.
        request.is_whole = http.defect.code == "request_incomplete"
    elif http.body is not None:
        try:
            data = _unpack(request, http.body, max_body)
            if route and not rejection:
                return _model_call(request, route, data, exact_integers)
            _parse(request, data, exact_integers)
        except BadRequest as error:
            malformed = Rejection("request_malformed", error.message, error.status, error.param)
            rejection = rejection or malformed
    unparsed = request.unparsed
    if unparsed and len(unparsed) > limits.BINARY_BYTES and _is_binary(unparsed):
        request.unparsed = unparsed[: limits.BINARY_BYTES]
        request.is_whole = False
    return Rejected(**vars(request), rejection=rejection or _NOT_KEPT)


def _model_call(request: _Request, route: Route, data: bytes, exact_integers: bool) -> ModelCall:
    http = request.http
    target = Target(http.path, http.query, None, http.method)
    if known := sequels.read(route, target, data, request.headers):
        request.body, request.body_json, request.unparsed = known.body, data, None
        conversation, setup = known.conversation, known.setup
    else:
        parsed = _parse(request, b"{}" if not data and route.has_id else data, exact_integers)
        request.held = http.session.held_history(parsed.value) if http.session else None
        target = Target(http.path, http.query, parsed.lone_surrogate_at, http.method, request.held)
        conversation, setup = setups.read(route, target, parsed.value, request.headers)
        if route.read_message and parsed.is_compact:
            known = sequels.remember(target, data, parsed.value, conversation, setup)
    request.dialect = route.dialect.for_model(conversation.model)
    return ModelCall(**vars(request), conversation=conversation, setup=setup, known=known)


def _is_binary(data: bytes) -> bool:
    """Such bytes would take up to six times their size in the log."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), limits.MB):
            decoder.decode(data[start : start + limits.MB])
    except UnicodeError:
        return True
    return _CONTROL_CHARACTER.search(data) is not None


def _unpack(request: _Request, data: bytes, max_body: int) -> bytes:
    request.unparsed = data
    if "content-encoding" in request.headers:
        request.is_whole = False  # It stays so if the next line raises.
        request.unparsed = _decompress(data, request.headers["content-encoding"].lower(), max_body)
        request.is_whole = True
    return request.unparsed


def _parse(request: _Request, data: bytes, exact_integers: bool) -> fastjson.ParsedJson:
    if len(data) > limits.BINARY_BYTES and b"\0" in data:
        # A parser would first copy it, twice.
        raise BadRequest("The request body is not valid JSON: it holds NUL bytes.")
    try:
        parsed = fastjson.parse(data, exact_integers)
    except ValueError as error:
        raise BadRequest(f"The request body is not valid JSON: {error}.") from None
    request.body = parsed.value
    request.body_json = parsed.text
    request.unparsed = None
    return parsed


def no_route(http: HttpRequest) -> Rejection:
    message = f"There is no route {http.method} {shorten(redact_keys(http.path))}."
    return Rejection("route_unknown", f"{message} The routes are {dialects.ROUTE_LIST}.", 404)


def too_large(limit: int) -> Rejection:
    message = f"The request body is larger than {limit // limits.MB} MB; --max-body raises that."
    return Rejection("request_malformed", message, 413)


def _decompress(data: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "identity":
        return data
    if encoding not in unpack.ZLIB_ENCODINGS:
        message = f"The content encoding {shorten(encoding, 40)} is not read; gzip and deflate are."
        raise BadRequest(message, status=415)
    try:
        return unpack.unpack(data, encoding, limit, strict=True)
    except unpack.TooLarge:
        raise BadRequest(too_large(limit).message, status=413) from None
    except unpack.NotWhole:
        raise BadRequest(f"The request body is not one whole {encoding} stream.") from None
    except unpack.Damaged as error:
        raise BadRequest(f"The request body is not valid {encoding}: {error}.") from None
