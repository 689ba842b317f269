"""Which headers and query parameters carry secrets. Their values stop at the door."""

from __future__ import annotations

import re
from functools import lru_cache

REDACTED = "[redacted]"

# Gateways invent their own names (`helicone-auth`, `x-portkey-api-key`), so this errs wide.
_SECRET = re.compile(
    r"auth|key|token|secret|passw|credential|cookie|signature|jwt|bearer|assertion|^(sig|code)$",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def is_credential(name: str) -> bool:
    return _SECRET.search(name) is not None


def redact_query(query: str) -> str:
    from urllib.parse import unquote

    names = ((pair.partition("=")[0], pair) for pair in query.split("&"))
    return "&".join(
        f"{name}={REDACTED}" if is_credential(unquote(name)) else pair for name, pair in names
    )
