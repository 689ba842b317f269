"""MATCH: the one vocabulary of `when`, `expect`, sink filters and Python.

It sees only what the agent sent. A match is the absence of misses, and an explanation is made from
those same misses, so the two cannot disagree.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from llmstub.core import jsontext, search
from llmstub.core.credentials import is_credential
from llmstub.core.errors import UsageError
from llmstub.core.kinds import ROLES
from llmstub.core.text import quote, shorten, suggest

if TYPE_CHECKING:
    from llmstub.core.conversation import Conversation, Message

LISTS = ("contains", "not_contains", "regex", "field", "header", "offers_tool")
FLAGS = ("has_tools", "latest")
KEYS = (*LISTS, "model", "path", "role", *FLAGS)


class Sent(Protocol):
    """A request, as it arrives or as the log kept it."""

    path: str
    headers: dict[str, str]
    body: Any
    raw: str | None

    @property
    def _conversation(self) -> Conversation | None: ...


class BadMatch(UsageError):
    def __init__(self, key: str, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.key = key


class Match:
    """All that is given must hold. With ``extra``, text is also looked for in that value."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = {key: _checked(key, value) for key, value in given.items()}
        self.narrowed = "role" in self.given or bool(self.given.get("latest"))
        self._wants = [
            (key, value)
            for key, values in self.given.items()
            if key in _TESTS
            for value in (values if key in LISTS else [values])
        ]

    def matches(self, sent: Sent, extra: Any = None) -> bool:
        return next(self._misses(_View(self, sent, extra)), None) is None

    def explain(self, sent: Sent) -> list[str]:
        """What was wanted and what came instead, for each miss."""
        view = _View(self, sent, None)
        lines = [describe() for describe in self._misses(view)]
        if lines and view.conversation and view.conversation.partial:
            lines.append("only this request's own input is seen, not the history it refers to")
        return lines

    def __str__(self) -> str:
        return ", ".join(
            f"{key}={shorten(repr(value[0] if key in LISTS and len(value) == 1 else value))}"
            for key, value in self.given.items()
        )

    def _misses(self, view: _View) -> Iterator[Callable[[], str]]:
        for key, wanted in self._wants:
            if miss := _TESTS[key](view, wanted):
                yield miss
        # With no text to narrow, `role` and `latest` ask that there be such a message.
        if self.narrowed and self.given.keys().isdisjoint(LISTS[:3]) and not view.messages:
            yield lambda: f"wanted a message{view.place}; there is none"


class _View:
    """The parts of one request that a match looks at, each worked out once and only if needed."""

    def __init__(self, match: Match, sent: Sent, extra: Any) -> None:
        self.match, self.sent, self.extra = match, sent, extra

    @property
    def conversation(self) -> Conversation | None:
        return self.sent._conversation

    @property
    def tools(self) -> list[str]:
        return [tool.name for tool in self.conversation.tools] if self.conversation else []

    @property
    def place(self) -> str:
        role, latest = self.match.given.get("role"), self.match.given.get("latest")
        return (f" with role {role}" if role else "") + (
            " after the last assistant turn" if latest else ""
        )

    @cached_property
    def messages(self) -> list[Message]:
        if not (conversation := self.conversation):
            return []
        messages = (
            conversation.latest() if self.match.given.get("latest") else conversation.messages
        )
        role = self.match.given.get("role")
        return [message for message in messages if role in (None, message.role)]

    @cached_property
    def searched(self) -> list[Any]:
        if not self.match.narrowed:
            return [self.sent.body, self.sent.raw, self.extra]
        from llmstub.core.conversation import texts_of

        return [*(text for message in self.messages for text in texts_of(message)), self.extra]

    @cached_property
    def texts(self) -> list[str]:
        return list(search.strings_in(self.searched))

    def holding(self, text: str) -> str | None:
        """A string of the request that has ``text`` in it."""
        texts = self.texts
        if '"' in text:
            values = [value for value in self.searched if type(value) in (dict, list)]
            forms = (jsontext.dumps(value, spaced=s) for value in values for s in (False, True))
            texts = [*texts, *forms]
        return next((found for found in texts if text in found), None)

    def instead(self, wanted: str) -> str:
        if near := search.nearest(wanted, self.texts):
            return f"the nearest is {quote(near, 300)}"
        if self.match.narrowed and _View(Match({}), self.sent, None).holding(wanted):
            return "the request has it, but elsewhere"
        if self.messages:
            last = self.messages[-1]
            return f"the last message ({last.role}) is {quote(last.text)}"
        return "there is no such message" if self.match.narrowed else "nothing like it came"

    @property
    def scope(self) -> str:
        return f" in a message{self.place}" if self.match.narrowed else ""


Miss = Callable[[], str] | None


def _contains(view: _View, text: str) -> Miss:
    if view.holding(text) is not None:
        return None
    return lambda: f"wanted the text {quote(text)}{view.scope}; {view.instead(text)}"


def _not_contains(view: _View, text: str) -> Miss:
    if (found := view.holding(text)) is None:
        return None
    passage = found[max(0, found.index(text) - 40) : found.index(text) + len(text) + 40]
    return lambda: f"wanted no {quote(text)}{view.scope}; it is in {quote(passage)}"


def _regex(view: _View, pattern: str) -> Miss:
    if any(map(re.compile(pattern).search, view.texts)):
        return None
    return lambda: f"wanted a match of {quote(pattern)}{view.scope}; {view.instead(pattern)}"


def _field(view: _View, pair: str) -> Miss:
    path, _, wanted = pair.partition("=")
    found = search.field_at(view.sent.body, path)
    if found is search.MISSING:
        return lambda: f"wanted {shorten(pair)}; the body has no {path}"
    if found == wanted or search.same_json(found, jsontext.loads_or(wanted, wanted)):
        return None
    return lambda: f"wanted {shorten(pair)}; it is {shorten(jsontext.dumps(found))}"


def _header(view: _View, pair: str) -> Miss:
    name, has_value, wanted = pair.partition("=")
    found = view.sent.headers.get(name.lower())
    if found is not None and (not has_value or found == wanted):
        return None
    came = "it was not sent" if found is None else f"it is {quote(found)}"
    return lambda: f"wanted the header {pair}; {came}"


def _model(view: _View, model: str) -> Miss:
    found = view.conversation.model if view.conversation else None
    return None if found == model else lambda: f"wanted the model {model!r}; it is {found!r}"


def _path(view: _View, prefix: str) -> Miss:
    if view.sent.path.startswith(prefix):
        return None
    return lambda: f"wanted a path that starts with {prefix!r}; it is {quote(view.sent.path)}"


def _offered(view: _View) -> str:
    return f"the request offers {shorten(', '.join(view.tools)) or 'none'}"


def _has_tools(view: _View, wanted: bool) -> Miss:
    if bool(view.tools) == wanted:
        return None
    return lambda: f"wanted {'tools' if wanted else 'no tools'}; {_offered(view)}"


def _offers_tool(view: _View, name: str) -> Miss:
    return None if name in view.tools else lambda: f"wanted the tool {name!r}; {_offered(view)}"


_TESTS: dict[str, Callable[[_View, Any], Miss]] = {
    "contains": _contains,
    "not_contains": _not_contains,
    "regex": _regex,
    "field": _field,
    "header": _header,
    "model": _model,
    "path": _path,
    "has_tools": _has_tools,
    "offers_tool": _offers_tool,
}


def _checked(key: str, value: Any) -> Any:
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
    values = value if isinstance(value, list | tuple) else [value]
    if not values:
        raise BadMatch(key, f"{key} is empty, so it would match anything.")
    return [_checked_text(key, item) for item in values]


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
