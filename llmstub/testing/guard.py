"""Keeps this process from a real model while a test has the fixture.

A socket cannot say whom a request is for: it may be open already, lead to a proxy, or belong to
uvloop. So each request is checked where the three common HTTP stacks give it a connection. Those
places lie below the ones that respx, vcr and their like replace, so a mocked request never gets
there. For any other library, Python's audit events show a new connection.

An audit hook cannot be removed, so nothing here is. It all does nothing while no guard is up.
"""

import fnmatch
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any
from urllib.parse import urlsplit

from llmstub.dialects import environment

_PROVIDER = re.compile("|".join(map(fnmatch.translate, environment.HOSTS)))
_THIS_MACHINE = {"127.0.0.1", "::1", "0.0.0.0", "::"}
# Whom the head of a request names: a tunnel's end, a proxied URL, or else its Host header.
_NAMED = re.compile(
    rb"CONNECT (\S+)|[A-Z]+ (https?://\S+)|[A-Z]+ \S+ HTTP/1\.\d\r\n(?:.+\n)*?(?i:host): (\S+)"
)

Address = tuple[str, int]

_guards: list["Guard"] = []


class Guard:
    def __init__(self) -> None:
        self._own = _address_in(os.environ.get("LLMSTUB_URL", ""))
        self._former: set[Address | None] = set()
        self._stopped: list[Address] = []

    def point_at(self, stub_url: str) -> None:
        self._own = _address_in(stub_url)

    def keep_from(self, environ: Mapping[str, str]) -> None:
        """A client may have been created in that environment."""
        self._former.update(map(_address_in, environment.base_urls(environ)))

    def __enter__(self) -> None:
        _install()
        _guards.append(self)

    def __exit__(self, *exception: object) -> None:
        _guards.remove(self)

    def admit(self, address: Address) -> None:
        if address != self._own and (address in self._former or _PROVIDER.match(address[0])):
            self._stopped.append(address)
            # Clients clean up after this type, as after any failure of the network.
            raise ConnectionRefusedError(_explain(address))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Ends by failing for a stopped request, whether its error was raised or swallowed."""
        __tracebackhide__ = True
        try:
            yield
        except KeyboardInterrupt:
            self._stopped.clear()
            raise
        finally:
            stopped, self._stopped = self._stopped, []
            if stopped:
                raise AssertionError(_explain(stopped[0]))


def _explain(address: Address) -> str:
    host, port = address
    return (
        f"llmstub stopped a request to {host}:{port}, as a test with its fixture may not reach a "
        "real model or tracer. Create the client inside the test, give it the stub's URL if it "
        "reads no variable, or set the option llmstub_shared_url if it is created at import time; "
        "if the call is meant, use Stub() in place of the fixture."
    )


def _address(host: str | bytes, port: int) -> Address:
    name = (host.decode("latin-1") if isinstance(host, bytes) else host).lower().rstrip(".")
    return "localhost" if name in _THIS_MACHINE else name, port


def _address_in(url: str, default_port: int = 80) -> Address | None:
    """The scheme may be left out. What is no URL has no address."""
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"//{url}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, default_port)
        if parts.hostname:
            return _address(parts.hostname, port)
    return None


def _admit(address: Address | None) -> None:
    # The innermost decides, where a test runs pytest in its own process.
    for guard in _guards[-1:]:
        if address:
            guard.admit(address)


@cache
def _install() -> None:
    sys.addaudithook(_on_audit)
    # These are imported now, because a test may be the first to import them.
    for name in ("httpcore", "httpcore2"):
        with suppress(ImportError):
            url = importlib.import_module(name).URL
            url.origin = property(_checking_origin(url.origin.fget))
    with suppress(ImportError):
        connector = importlib.import_module("aiohttp").BaseConnector
        connector.connect = _checking_connect(connector.connect)


def _on_audit(event: str, args: tuple[Any, ...]) -> None:
    if not _guards:
        return
    if event == "http.client.send":  # urllib, urllib3, requests and boto3 send through it.
        connection, data = args
        if isinstance(data, bytes) and (named := _NAMED.match(data)):
            target = b"".join(named.groups(b"")).decode("latin-1")
            _admit(_address_in(target, connection.default_port))
    elif event == "socket.getaddrinfo":
        _admit_peer(args)
    elif event == "socket.connect":
        _admit_peer(args[1])


def _admit_peer(peer: object) -> None:
    """A look-up with no port is not for a connection, and a Unix socket has only a path."""
    match peer:
        case (str() | bytes() as host, int(port), *_) if port:
            _admit(_address(host, port))


def _checking_origin(get: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The pools of httpx and httpx2, sync and async, choose a connection by the URL's origin."""

    def origin(url: Any) -> Any:
        found = get(url)
        _admit(_address(found.host, found.port))
        return found

    return origin


def _checking_connect(connect: Callable[..., Any]) -> Callable[..., Any]:
    """aiohttp calls this for each request, also to take a connection from its pool."""

    @wraps(connect)
    async def checked(connector: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        _admit(_address_in(str(req.url)))
        return await connect(connector, req, *args, **kwargs)

    return checked
