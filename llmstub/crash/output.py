"""Finding, in what a failed command printed last, the words that say why it failed."""

import re

from llmstub.core.text import shorten

_NODE_VERSION = re.compile(r"Node\.js v[0-9.]+")
_NODE_ERROR = re.compile(r"\w*(Error|Exception)\b")


def last_words(output: str) -> str:
    lines = output.strip().split("\n")
    shown = lines[-1:]
    if _NODE_VERSION.fullmatch(lines[-1]):
        # Node prints an uncaught error first, then its stack, and last its own version.
        shown = list(filter(_NODE_ERROR.match, lines))[-1:] or lines[-8:]
    elif not any(map(str.isalnum, lines[-1])):
        # An error that is printed as indented JSON ends in a line with only a bracket.
        shown = lines[-8:]
    return shorten(" ".join(map(str.strip, shown)), 300)
