"""Who may use the control routes. The log holds prompts, and any web page can reach loopback."""

import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request

from llmstub.core.names import is_loopback
from llmstub.core.text import quote
from llmstub.server.registry import StubRegistry


def refusal(request: Request, registry: StubRegistry) -> tuple[int, str, str] | None:
    """The status, error and hint for a request that may not pass."""
    headers, token = request.headers, registry.settings.token
    named = headers.get("host", "")
    # On another's server, the address that this request reached stands for the one that was bound.
    bound = registry.bound_address or (request.scope.get("server") or [""])[0]
    if is_loopback(bound) and not is_loopback(_hostname(named)):
        hint = "Use 127.0.0.1, or serve with --host 0.0.0.0 to be reached by other names."
        return 403, f"The Host {quote(named, 80)} is not a name of this machine.", hint
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2] != named:
        return 403, f"Pages from {quote(origin, 80)} may not use the control routes.", ""
    if headers.get("x-llmstub-server", registry.id) != registry.id:
        return 410, "The server that was on this port is gone.", ""
    # request.url will not do, as it is built from the Host header.
    path = request.scope["path"].rstrip("/")
    if path == "/_llmstub/health":
        return None
    if not token:
        # Whoever knows the server's id has read it beside the log.
        if _is_near(request) or "x-llmstub-server" in headers:
            return None
        message = "This server has no token, so its control routes answer only on the loopback."
        return 403, message, "Start it with --token or LLMSTUB_TOKEN, and give that token here."
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":  # A browser cannot send a header with the page's address.
        given = request.query_params.get("token", "") if path == "/_llmstub" else ""
        given = given.replace(" ", "+")  # A token has no space, so that was a plus in the address.
    if hmac.compare_digest(given.encode(errors="replace"), token.encode()):
        return None
    hint = "Give the server's token with --token or LLMSTUB_TOKEN, or as a bearer token."
    return 401, "The token is wrong." if given else "This server needs a token.", hint


def _hostname(named: str) -> str:
    try:
        return urlsplit(f"//{named}").hostname or ""
    except ValueError:
        return ""


def _is_near(request: Request) -> bool:
    """Whether the peer is on the loopback, or has no IP address, as a test client has."""
    peer = request.client.host if request.client else ""
    try:
        ip_address(peer)
    except ValueError:
        return True
    return is_loopback(peer)
