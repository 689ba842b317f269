"""The keys of a match, and the values that each takes."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from llmstub.core import jsontext
from llmstub.core.credentials import is_credential
from llmstub.core.errors import UsageError
from llmstub.core.kinds import ROLES, Role
from llmstub.core.text import quote, shorten, suggest

Texts = str | list[str]

# Each key, with the type that a script may give it.
KEYS: dict[str, Any] = {
    "contains": Texts,
    "not_contains": Texts,
    "regex": Texts,
    "field": Texts | dict[str, Any],
    "header": Texts | dict[str, str],
    "offers_tool": Texts,
    "model": str,
    "path": str,
    "agent": str,
    "role": Role,
    "has_tools": bool,
    "latest": bool,
}
LISTS = {key for key, kind in KEYS.items() if list[str] in get_args(kind)}
FLAGS = {key for key, kind in KEYS.items() if kind is bool}
TEXT_KEYS = ("contains", "not_contains", "regex")


class BadMatch(UsageError):
    def __init__(self, key: str, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.key = key


def checked_value(key: str, value: Any) -> Any:
    """The value in its one form: a boolean, a text, or for the keys in LISTS a list of texts."""
    if key not in KEYS:
        raise BadMatch(key, f"{key!r} is not a match key.", suggest(key, KEYS))
    if key in FLAGS:
        if type(value) is not bool:
            raise BadMatch(key, f"{key} must be true or false, not {shorten(repr(value))}.")
        return value
    if key not in LISTS:
        return _checked_text(key, value)
    if isinstance(value, Mapping) and key in ("field", "header"):
        spell = jsontext.dumps if key == "field" else str
        value = [f"{name}={spell(wanted)}" for name, wanted in value.items()]
    if not isinstance(value, list | tuple):
        value = [value]
    if not value:
        raise BadMatch(key, f"{key} is empty, so it would match anything.")
    return [_checked_text(key, item) for item in value]


def _checked_text(key: str, text: Any) -> str:
    if not isinstance(text, str):
        raise BadMatch(key, f"{key} must be text, not {jsontext.kind_of(text)}.")
    if not text:
        raise BadMatch(key, f"{key} is empty, so it would match anything.")
    if key == "role" and text not in ROLES:
        raise BadMatch(key, f"{quote(text)} is not a role.", suggest(text, ROLES))
    if key == "path" and not text.startswith("/"):
        raise BadMatch(key, f"path is a prefix, so {quote(text)} must start with '/'.")
    if key == "field" and text.find("=") < 1:
        raise BadMatch(key, f"field must be PATH=VALUE, not {quote(text)}.", "As in n=2.")
    if key == "header":
        _check_header(text)
    if key == "regex":
        checked_regex(text)
    return text


def _check_header(pair: str) -> None:
    name, has_value, _ = pair.partition("=")
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name):
        raise BadMatch("header", "header must be NAME or NAME=VALUE.", "As in x-tenant=acme.")
    if has_value and is_credential(name):
        raise BadMatch(
            "header",
            f"The value of the header {name} is redacted, so it cannot be matched.",
            "Give the name alone to ask whether it was sent.",
        )


def checked_regex(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError, Warning) as error:
        raise BadMatch("regex", f"The regex {quote(pattern)} is not valid: {error}.") from None
