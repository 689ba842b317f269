"""Which headers and query parameters carry secrets, so that no log or script gets their values."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

REDACTED = "[redacted]"

# Gateways invent their own names (`helicone-auth`, `x-portkey-api-key`), so this errs wide.
_SECRET_NAME = re.compile(
    "auth|key|token|secret|passw|credential|cookie|signature|jwt|bearer|assertion|^(sig|code)$"
)


def is_credential(name: str) -> bool:
    return _SECRET_NAME.search(name.lower()) is not None


def redact_query(query: str) -> str:
    pairs = []
    for pair in query.split("&"):
        name = pair.partition("=")[0]
        pairs.append(f"{name}={REDACTED}" if is_credential(unquote(name)) else pair)
    return "&".join(pairs)


def redact_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """The headers as the log keeps them. The values of a repeated header are joined."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name = raw_name.decode("latin-1")
        value = raw_value.decode("utf-8", "replace")
        if is_credential(name) or value.startswith(("Bearer ", "Basic ", "sk-")):
            value = REDACTED
        elif "?" in value:  # A referrer, or the URL that a proxy was asked for, may hold a key.
            url, _, query = value.partition("?")
            value = f"{url}?{redact_query(query)}"
        if name in headers:
            value = f"{headers[name]}, {value}"
        headers[name] = value
    return headers
