"""MATCH: the one vocabulary of `when`, `expect`, sink filters and Python.

It sees only what the agent sent. A match is the absence of misses, and an explanation is made from
those same misses, so the two cannot disagree.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, get_args

from llmstub.core import jsontext, search
from llmstub.core.errors import UsageError
from llmstub.core.kinds import EMBEDDING_INPUT, ROLES, Role
from llmstub.core.text import one_line, quote, shorten, suggest

if TYPE_CHECKING:  # They are slow to import, and `sink read --contains` does without.
    from llmstub.core.conversation import Conversation, Message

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
    from llmstub.core.credentials import is_credential  # Its patterns are slow to compile.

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


# A miss is a function that words it, because most are never shown and the wording is slow.
Miss = Callable[[], str]


class Matchable(Protocol):
    """A request, as it arrives or as the log kept it."""

    path: str
    headers: dict[str, str]
    body: Any

    @property
    def agent(self) -> str | None: ...

    @property
    def is_whole(self) -> bool:
        """Whether all of its body was kept, and can be read."""

    @property
    def raw(self) -> str | None: ...

    @property
    def conversation(self) -> "Conversation | None": ...


class Match:
    """Conditions on a request, all of which must hold."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = {key: checked_value(key, value) for key, value in given.items()}
        self.role: str | None = self.given.get("role")
        self.latest: bool = self.given.get("latest", False)
        self.is_narrowed = bool(self.role or self.latest)
        self.needs_body = not self.given.keys() <= {"path", "header", "agent"}

    def matches(self, request: Matchable, extra: Any = None) -> bool:
        """Text is looked for in ``extra`` too."""
        return not any(self._misses(_Subject(self, request, extra)))

    def explain(self, request: Matchable) -> list[str]:
        """What was wanted and what came instead, for each miss."""
        lines = [one_line(describe()) for describe in self._misses(_Subject(self, request))]
        if lines and request.conversation and request.conversation.partial:
            lines.append("only this request's own input is seen, not the history it refers to")
        return lines

    def __str__(self) -> str:
        shown = []
        for key, value in self.given.items():
            if key in LISTS and len(value) == 1:
                value = value[0]
            shown.append(f"{key}={shorten(repr(value))}")
        return ", ".join(shown)

    def _misses(self, subject: "_Subject") -> Iterator[Miss]:
        for key, values in self.given.items():
            if key not in _TESTS:
                continue
            for wanted in values if key in LISTS else [values]:
                if miss := _TESTS[key](subject, wanted):
                    yield miss
        # With no text to narrow, `role` and `latest` ask that there be such a message.
        if self.is_narrowed and self.given.keys().isdisjoint(TEXT_KEYS) and not subject.messages:
            yield lambda: f"wanted {subject.which_message}; there is none"


class _Subject:
    """The parts of one request that a match looks at, each worked out once and only if needed."""

    def __init__(self, match: Match, request: Matchable, extra: Any = None) -> None:
        self.match = match
        self.request = request
        self.extra = extra

    @property
    def tool_names(self) -> list[str]:
        conversation = self.request.conversation
        return [tool.name for tool in conversation.tools] if conversation else []

    @property
    def offered(self) -> str:
        return f"the request offers {shorten(', '.join(self.tool_names)) or 'none'}"

    @property
    def which_message(self) -> str:
        words = "a message"
        if self.match.role:
            words += f" with role {self.match.role}"
        if self.match.latest:
            words += " after the last assistant turn"
        return words

    @property
    def scope(self) -> str:
        return f" in {self.which_message}" if self.match.is_narrowed else ""

    @cached_property
    def messages(self) -> "list[Message]":
        conversation = self.request.conversation
        if conversation is None:
            return []
        messages = conversation.latest() if self.match.latest else conversation.messages
        if self.match.is_narrowed:
            messages = [message for message in messages if message.role != EMBEDDING_INPUT]
        return [message for message in messages if self.match.role in (None, message.role)]

    @cached_property
    def values(self) -> list[Any]:
        if not self.match.is_narrowed:
            return [self.request.body, self.request.raw, self.extra]
        from llmstub.core.conversation import texts_of

        return [*(text for message in self.messages for text in texts_of(message)), self.extra]

    @cached_property
    def texts(self) -> list[str]:
        return list(search.strings_in(self.values))

    def find(self, wanted: str) -> str | None:
        """A string of the request that has ``wanted`` in it."""
        texts = list(self.texts)
        if '"' in wanted:
            for value in self.values:
                if isinstance(value, dict | list):
                    texts += (jsontext.dumps(value), jsontext.dumps(value, spaced=True))
        return next((text for text in texts if wanted in text), None)

    def instead_of(self, wanted: str) -> str:
        if nearest := search.nearest(wanted, self.texts):
            return f"the nearest is {quote(nearest, 300)}"
        if self.match.is_narrowed and _Subject(Match({}), self.request).find(wanted):
            return "the request has it, but elsewhere"
        if self.messages:
            last = self.messages[-1]
            return f"the last message ({last.role}) is {quote(last.text)}"
        return "there is no such message" if self.match.is_narrowed else "nothing like it came"


def _contains(subject: _Subject, text: str) -> Miss | None:
    if subject.find(text) is not None:
        return None
    return lambda: f"wanted the text {quote(text)}{subject.scope}; {subject.instead_of(text)}"


def _not_contains(subject: _Subject, text: str) -> Miss | None:
    found = subject.find(text)
    if found is None:
        return _if_unread(subject, f"no {quote(text)}")
    start = found.index(text)
    passage = found[max(0, start - 40) : start + len(text) + 40]
    return lambda: f"wanted no {quote(text)}{subject.scope}; it is in {quote(passage)}"


def _if_unread(subject: _Subject, wanted: str) -> Miss | None:
    """A body that was not kept is no evidence that it lacked something."""
    if subject.request.is_whole:
        return None
    return lambda: f"wanted {wanted}; its body could not be kept or read"


def _regex(subject: _Subject, regex: str) -> Miss | None:
    if any(search.matches_in(regex, subject.texts)):
        return None
    return lambda: f"wanted a match of {quote(regex)}{subject.scope}; {subject.instead_of(regex)}"


def _field(subject: _Subject, pair: str) -> Miss | None:
    path, _, wanted = pair.partition("=")
    found = search.field_at(subject.request.body, path)
    if found is search.MISSING:
        return lambda: f"wanted {shorten(pair)}; the body has no {path}"
    if found == wanted or search.same_json(found, jsontext.loads_or(wanted, wanted)):
        return None
    return lambda: f"wanted {shorten(pair)}; it is {shorten(jsontext.dumps(found))}"


def _header(subject: _Subject, pair: str) -> Miss | None:
    name, has_value, wanted = pair.partition("=")
    found = subject.request.headers.get(name.lower())
    if found is None:
        return lambda: f"wanted the header {pair}; it was not sent"
    if has_value and found != wanted:
        return lambda: f"wanted the header {pair}; it is {quote(found)}"
    return None


def _model(subject: _Subject, model: str) -> Miss | None:
    conversation = subject.request.conversation
    found = conversation.model if conversation else None
    if found == model:
        return None
    return lambda: f"wanted the model {model!r}; it is {found!r}"


def _path(subject: _Subject, prefix: str) -> Miss | None:
    if subject.request.path.startswith(prefix):
        return None
    return lambda: f"wanted a path that starts with {prefix!r}; it is {quote(subject.request.path)}"


def _agent(subject: _Subject, name: str) -> Miss | None:
    found = subject.request.agent
    if found == name:
        return None
    return lambda: f"wanted a call of the agent {name!r}; {found or 'no agent'} took it"


def _has_tools(subject: _Subject, wanted: bool) -> Miss | None:
    if bool(subject.tool_names) == wanted:
        return None if wanted else _if_unread(subject, "no tools")
    return lambda: f"wanted {'tools' if wanted else 'no tools'}; {subject.offered}"


def _offers_tool(subject: _Subject, name: str) -> Miss | None:
    conversation = subject.request.conversation
    if conversation and conversation.offers(name):
        return None
    if conversation and any(tool.namespace == name for tool in conversation.tools):
        return None
    return lambda: f"wanted the tool {name!r}; {subject.offered}"


_TESTS: dict[str, Callable[[_Subject, Any], Miss | None]] = {
    "contains": _contains,
    "not_contains": _not_contains,
    "regex": _regex,
    "field": _field,
    "header": _header,
    "model": _model,
    "path": _path,
    "agent": _agent,
    "has_tools": _has_tools,
    "offers_tool": _offers_tool,
}
