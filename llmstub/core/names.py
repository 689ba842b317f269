"""A stub's name is also a file name and part of a URL."""

import os
import re

from llmstub.core.errors import UsageError
from llmstub.core.text import quote

DEFAULT = "default"

# This variable holds a stub's URL followed by this path.
EFFECTS_URL = "LLMSTUB_EFFECTS_URL"
EFFECTS_PATH = "/_effects"
RUN_ID = "LLMSTUB_RUN_ID"

LONGEST = 100
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def is_name(name: str) -> bool:
    return len(name) <= LONGEST and _NAME.fullmatch(name) is not None


def checked(name: str) -> str:
    if not is_name(name):
        raise UsageError(
            f"{quote(name, 120)} is not a valid stub name.",
            "Use up to 100 letters, digits, '.', '_' and '-', starting with a letter or digit.",
        )
    return name


def fresh(kind: str) -> str:
    """One for a run that was given none."""
    return f"{kind}-{os.urandom(4).hex()}"


def is_loopback(host: str) -> bool:
    from ipaddress import ip_address  # `sink read` has no need of it.

    try:
        address = ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return f".{host}".endswith(".localhost")
    return address.is_loopback


def url_of(name: str, server_url: str, own: str) -> str:
    """A server's own stub is at its root."""
    return server_url if name == own else f"{server_url}/stubs/{name}"


def page_of(name: str, own: str) -> str:
    """The path of a stub's live page."""
    return "/_llmstub/" if name == own else f"/_llmstub/?stub={name}"
