"""The way out to the HTTP service behind a relay."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import SplitResult

import httpx

from llmstub.server.channel import ONE_HOP

Headers = Sequence[tuple[bytes, bytes]]

_NOT_PASSED_ON = {b"host", b"expect", b"http2-settings", b"proxy-authorization"}
# A request that races with the service's closing of an idle connection would count as an effect.
_KEEP_IDLE = 0.5


class Broken(Exception):
    """The service gave no answer, or not a whole one. Its text may not be shown."""

    def __init__(self, error: BaseException) -> None:
        self.is_reset = isinstance(error, httpx.NetworkError)
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        self.tls_failure = ""
        if isinstance(error, httpx.ConnectError) and type(cause) in _LASTING_TLS_ERRORS:
            self.tls_failure = getattr(cause, "verify_message", "") or "the handshake failed"


_LASTING_TLS_ERRORS = (ssl.SSLError, ssl.SSLCertVerificationError)


class Service:
    """It uses no proxy, follows no redirect, and has no time limit."""

    def __init__(self, url: SplitResult) -> None:
        self.origin = httpx.URL(scheme=url.scheme, host=url.hostname, port=url.port, path="/")
        self.transport = httpx.AsyncHTTPTransport(
            verify=_tls_context(url.scheme),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_IDLE),
        )


class Trip:
    """One request to the service, and its answer."""

    def __init__(
        self, service: Service, method: str, target: bytes, headers: Headers, body: bytes
    ) -> None:
        self.is_sent = False
        self.status = 0
        """It stays 0 until the answer begins."""
        self.headers: list[tuple[str, str]] = []
        self._service = service
        self._response: httpx.Response | None = None
        self._request = httpx.Request(
            method,
            service.origin,
            headers=[pair for pair in _end_to_end(headers) if pair[0] not in _NOT_PASSED_ON],
            content=body,
            # As part of the URL, the target would be normalised.
            extensions={"target": target, "trace": self._trace},
        )

    async def send(self) -> None:
        with _as_broken():
            response = await self._service.transport.handle_async_request(self._request)
        self._response, self._chunks = response, response.aiter_raw()
        self.is_sent, self.status = True, response.status_code
        has_no_length = self.status in (204, 304) or "transfer-encoding" in response.headers
        self.headers = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in _end_to_end(response.headers.raw)
            if not (has_no_length and name == b"content-length")
        ]

    async def read(self) -> bytes:
        """The next bytes of the body as they came, or none at its end."""
        with _as_broken():
            return await anext(self._chunks, b"")

    async def aclose(self) -> None:
        if self._response:
            await self._response.aclose()

    async def _trace(self, event: str, _: Any) -> None:
        self.is_sent |= event.endswith("send_request_body.started")


def _end_to_end(headers: Headers) -> Headers:
    pairs = [(name.lower(), value) for name, value in headers]
    named = b",".join(value for name, value in pairs if name == b"connection")
    dropped = ONE_HOP | {word.strip() for word in named.lower().split(b",")}
    return [pair for pair in pairs if pair[0] not in dropped]


@cache  # Loading the certificates would take longer than all else that a crash point costs.
def _tls_context(scheme: str) -> ssl.SSLContext:
    is_needed = scheme == "https"
    return httpx.create_ssl_context() if is_needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@contextmanager
def _as_broken() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError) as error:
        raise Broken(error) from None
