"""Which models a rule or a habit is known for. An unknown name has none of them."""

import re
from functools import lru_cache
from typing import NamedTuple

_CLAUDE = re.compile(r"claude-(opus|sonnet|haiku|fable|mythos)-(\d)(?:[-.](\d))?(?:$|[-@\[])")
_ON_BEDROCK = re.compile(r"^(?:arn:[^/]+/)?(?:[a-z-]+\.)?anthropic\.")
_OLD_CLAUDE = re.compile(r"claude-(\d)(?:-(\d))?-(opus|sonnet|haiku)")
# Its models for images and speech have rules of their own.
_GEMINI = re.compile(r"gemini-(\d)(?:\.(\d))?-(?!.*(?:image|tts|audio|live))(flash-lite|[a-z]+)")
_GPT = re.compile(r"(?:chat)?gpt-(\d)(?:\.(\d))?o?(?:-(.*))?$")
_O_SERIES = re.compile(r"o([134])(?:-(.*))?$")
_DEEPSEEK = re.compile(r"deepseek-(chat|reasoner|flash|v4-flash|v4-pro)$")
# Its open models have other names where others serve them, as `mistral-small3.2:24b`.
_MISTRAL = re.compile(
    r"(mistral|ministral|magistral|devstral|codestral|pixtral)"
    r"(?:-(?:tiny|small|medium|large|\d+b))?-(?:latest|tiny|2\d{3}|\d-\d)$"
)
_DATE = re.compile(r"-?\d{4}-\d\d-\d\d$")


class Model(NamedTuple):
    family: str = ""
    """``claude``, ``gemini``, ``gpt``, ``o``, ``deepseek`` or ``mistral``."""
    version: tuple[int, int] = (0, 0)
    tier: str = ""
    """As ``opus``, ``flash-lite`` or ``mini``."""

    def is_from(self, family: str, major: int, minor: int = 0) -> bool:
        return self.family == family and self.version >= (major, minor)

    def is_before(self, family: str, major: int, minor: int = 0) -> bool:
        return self.family == family and self.version < (major, minor)


@lru_cache(maxsize=64)
def known_model(name: str) -> Model:
    """A name with a gateway's prefix is unknown, as a gateway mends what its providers refuse."""
    name = _ON_BEDROCK.sub("", name)
    if found := _CLAUDE.match(name):
        return Model("claude", (int(found[2]), int(found[3] or 0)), found[1])
    if found := _OLD_CLAUDE.match(name):
        return Model("claude", (int(found[1]), int(found[2] or 0)), found[3])
    if found := _GEMINI.match(name):
        return Model("gemini", (int(found[1]), int(found[2] or 0)), found[3])
    if found := _GPT.match(_DATE.sub("", name)):
        return Model("gpt", (int(found[1]), int(found[2] or 0)), found[3] or "")
    if found := _O_SERIES.match(_DATE.sub("", name)):
        return Model("o", (int(found[1]), 0), found[2] or "")
    if found := _DEEPSEEK.match(name):
        return Model("deepseek", tier=found[1])
    if found := _MISTRAL.match(name):
        return Model("mistral", tier=found[1])
    return Model()
