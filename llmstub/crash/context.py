"""What an agent makes anew for each start, and so is no part of what it was told."""

import re

from llmstub.crash import clocks

_TAG = re.compile(r"\s*<[\w-]*(context|environment|reminder)", re.IGNORECASE)
_BLOCK = re.compile(
    r"<(env|[\w-]*(?:context|environment|reminder)[\w-]*)\b[^<>]*>.*?</\1>",
    re.IGNORECASE | re.DOTALL,
)


def is_context(text: str) -> bool:
    return _TAG.match(text) is not None


def without_context(text: str) -> str:
    """A text without its times and its tagged context."""
    return clocks.timeless(without_tagged_context(text))


def without_tagged_context(text: str) -> str:
    return _BLOCK.sub("", text)
