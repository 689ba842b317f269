"""A run as short, stable text, to be kept beside a test and compared line by line."""

import difflib
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from llmstub.core import jsontext, search
from llmstub.core.conversation import Tool, full_name
from llmstub.core.errors import Failed
from llmstub.core.match import checked_regex
from llmstub.core.text import one_line, printable
from llmstub.log.entry import LogEntry
from llmstub.log.state import Event
from llmstub.trace.diff import content_of, difference
from llmstub.trace.trace import Added, Trace
from llmstub.trace.turn import Change, Turn
from llmstub.views import words

# A text of this length or more is written only the first time.
_WORTH_A_REFERENCE = 200
# These are chosen, even where they look like a date or a time.
_NEVER_LABELLED = ("model", "seed")
_NAME = r"""[^\s/\\"'<>`,;:()\[\]]+"""
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_TEMPORARY_FOLDERS = (r"(?:/private)?(?:/var)?/tmp", r"(?:/private)?/var/folders/[\w+]+/[\w+]+/T")


def snapshot(entries: Iterable[LogEntry], events: list[Event], scrub: Sequence[str] = ()) -> str:
    writer = _Writer(Labels(scrub))
    turns = [item.turn for item in Trace().read(entries, events) if isinstance(item, Added)]
    if not turns:
        raise Failed("The stub got no call, so there is nothing to take a snapshot of.")
    lines = []
    for number, calls in enumerate(_in_stable_order(turns, scrub), 1):
        title = f"conversation {number}" if calls[0].conversation else "side calls"
        whose = f" of the agent {calls[0].line.agent}" if calls[0].line.agent else ""
        lines.append(f"# {title}{whose}")
        for position, turn in enumerate(calls, 1):
            lines += writer.lines(turn, f"{title}, call {position}")
    return "\n".join(lines) + "\n"


def _in_stable_order(turns: list[Turn], scrub: Sequence[str]) -> list[list[Turn]]:
    """Which conversation or side call comes first is chance, so they go by what they say."""

    def by_text(calls: list[Turn]) -> tuple[str, list[str], list[str]]:
        writer = _Writer(Labels(scrub))
        lines = [line for turn in calls for line in writer.lines(turn, "")]
        return calls[0].line.agent or "", [line for line in lines if line.startswith("user")], lines

    conversations: dict[int | None, list[Turn]] = defaultdict(list)
    for turn in turns:
        conversations[turn.conversation].append(turn)
    side_calls = sorted(conversations.pop(None, []), key=lambda turn: by_text([turn]))
    return sorted(conversations.values(), key=by_text) + ([side_calls] if side_calls else [])


def _pattern() -> re.Pattern[str]:
    folders = "|".join((re.escape(tempfile.gettempdir()), *_TEMPORARY_FOLDERS))
    kinds = {
        "path": (
            rf"(?<![\w./-])(?:(?:/{_NAME}){{1,40}}?/_state/{_NAME}/work\b"
            rf"|(?:{folders})(?:/pytest-of-{_NAME}/pytest-\d+(?:/popen-gw\d+)?)?/{_NAME})"
        ),
        "url": r"http://127\.0\.0\.1:\d+(?:/stubs/[\w.-]+)?",
        "id": (
            r"(?<![0-9A-Za-z])(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
            r"|(?:call|toolu|msg|resp|rs|fc)_(?=[A-Za-z]{0,40}\d)[0-9A-Za-z]{8,}"
            r"|(?=\d{0,63}[a-f])[0-9a-f]{16,})(?![0-9A-Za-z])"
        ),
        "date": (
            rf"(?<![0-9])\d{{4}}[-/][01]\d[-/][0-3]\d(?![0-9])"
            rf"|\b{_WEEKDAY}(?:{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH} \d{{4}})\b"
        ),
        "time": rf"(?<![0-9]){_CLOCK}|\b1[6-9]\d{{8}}(?:\d{{3}}|\.\d+)?\b",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()))


class Labels:
    """Labels in place of what differs from one run to the next.

    Equal values get one number, so a snapshot still shows which of them belong together.

    Whether two clock readings or durations are equal is chance. So a time has no number, and the
    number of a ``scrub`` label is that of its regex.
    """

    def __init__(self, scrub: Sequence[str]) -> None:
        for regex in scrub:
            checked_regex(regex)
        self._scrub = scrub
        self._pattern = _pattern()
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def put_in(self, text: str) -> str:
        return self._pattern.sub(self._label, self.scrubbed(text))

    def are_alike(self, old: str, new: str) -> bool:
        """Whether two texts differ in nothing but clock readings and what is scrubbed."""

        def timeless(text: str) -> str:
            return self._pattern.sub(lambda found: "" if found["time"] else found[0], text)

        return timeless(self.scrubbed(old)) == timeless(self.scrubbed(new))

    def scrubbed(self, text: str) -> str:
        for number, regex in enumerate(self._scrub, 1):
            pieces, end = [], 0
            for match in search.matches_in(regex, [text]):
                if match[0]:
                    pieces += [text[end : match.start()], f"<scrub-{number}>"]
                    end = match.end()
            text = "".join(pieces) + text[end:]
        return text

    def _label(self, found: re.Match[str]) -> str:
        kind = str(found.lastgroup)
        if kind == "time":
            return "<time>"
        numbers = self._numbers[kind]
        return f"<{kind}-{numbers.setdefault(found[0], len(numbers) + 1)}>"


class _Writer:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._place = ""
        self._written: dict[tuple[str, str], str] = {}
        """Where each long text stands."""

    def lines(self, turn: Turn, place: str) -> Iterator[str]:
        self._place = place
        retry = ", a retry" if turn.is_retry else ""
        path = one_line(self._labels.put_in(turn.line.path))
        yield f"## {place.rpartition(', ')[2]}{retry}: {path}"
        for key, values in sorted(turn.parameters.items()):
            old, new = ("unset" if value is None else _json(_sorted(value)) for value in values)
            label = self._labels.put_in(f"parameter {key}")
            if key in _NEVER_LABELLED:
                yield from self._block(label, new, self._labels.scrubbed)
            elif not self._labels.are_alike(old, new):
                yield from self._block(label, new)
        for how in ("removed", "reordered"):
            if names := turn.tool_changes.get(how):
                yield from self._block(f"tools {how}", ", ".join(names))
        for tool in turn.tools:
            # A name is chosen too, even if it looks like an id.
            name = self._labels.scrubbed(full_name(tool.namespace, tool.name))
            yield from self._block(f"offers {name}", _tool(tool))
        for change in turn.changes:
            yield from self._change(change, turn.only_appends)
        if turn.reordered:
            yield "(the earlier messages are in another order)"
        if turn.drops_answer:
            yield "(the last answer is not sent back)"
        answer = [words.manner_of(turn), turn.answer.text]
        answer += [f"{call.name} {call.arguments}" for call in turn.answer.calls]
        if any(answer):
            yield from self._block("answer", "\n".join(filter(None, answer)))

    def _change(self, change: Change, is_appended: bool) -> Iterator[str]:
        message = change.message
        label = self._labels.put_in(f"{change.whose} {change.arguments}".rstrip())
        if change.mark == "added" and not is_appended:
            label += f" (at {message.position[0]})"
        if change.was is None:
            mark = "" if change.mark == "added" else f"{change.mark} "
            yield from self._block(mark + label, content_of(message))
            return
        old, new = difference(change.was, message)
        if self._labels.are_alike(old, new):
            return
        yield f"changed {one_line(label)}:"
        changes = difflib.unified_diff(self._lines(old), self._lines(new), n=0, lineterm="")
        yield from (f"  {line}" for line in list(changes)[2:] if not line.startswith("@@"))

    def _block(
        self, label: str, text: str, hide: Callable[[str], str] | None = None
    ) -> Iterator[str]:
        """Further lines are indented, so no text can pass for a line of the snapshot."""
        label, lines = one_line(label), self._lines(text, hide)
        key = label, "\n".join(lines)
        if len(key[1]) >= _WORTH_A_REFERENCE and key in self._written:
            yield f"{label}: (as in {self._written[key]})"
            return
        self._written[key] = self._place
        if len(lines) == 1:
            yield f"{label}: {lines[0]}".rstrip()
        else:
            yield f"{label}:"
            yield from (f"  {line}" if line else "" for line in lines)

    def _lines(self, text: str, hide: Callable[[str], str] | None = None) -> list[str]:
        """An editor would strip a space at the end of a line, so that is spelt out."""
        lines = printable((hide or self._labels.put_in)(text)).split("\n")
        return [re.sub(r"\s\Z", lambda found: f"\\u{ord(found[0]):04x}", line) for line in lines]


def _json(value: Any) -> str:
    """Long values get a line for each part, so that a small change gives a small diff."""
    text = jsontext.dumps(value, spaced=True)
    return text if len(text) <= 80 else jsontext.dumps(value, indent=1)


def _sorted(value: Any, name: str = "") -> Any:
    """A map's keys can differ in order in every run. A model follows that of its properties."""
    if isinstance(value, dict):
        keys = value if name == "properties" else sorted(value)
        return {key: _sorted(value[key], key) for key in keys}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def _tool(tool: Tool) -> str:
    schema = "" if tool.schema is None else _json(tool.schema)
    return "\n".join(filter(None, ("(strict)" if tool.strict else "", tool.description, schema)))


def changes_from(saved: str, new: str, name: str) -> str:
    """A unified diff, which is empty if the snapshots are the same."""
    old_lines, new_lines = (
        text.replace("\r\n", "\n").rstrip().split("\n") for text in (saved, new)
    )
    return "\n".join(difflib.unified_diff(old_lines, new_lines, name, "this run", n=2, lineterm=""))
