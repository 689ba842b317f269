"""``sink show`` and ``sink diff`` for a terminal. What an agent sent stays text."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from llmstub.core.conversation import Message
from llmstub.core.text import count, printable, shorten
from llmstub.report import words
from llmstub.report.trace import Trace, Turn, notes
from llmstub.sink.diff import Diff
from llmstub.sink.reader import Reader, Since
from llmstub.sink.source import Source

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_MARKS = {"added": "", "lost": "red", "changed": "yellow", "duplicated": "red"}
_LABEL = 14
_LINES = 8


class Style:
    def __init__(self, colour: bool, full: bool) -> None:
        self._colour = colour
        self._full = full

    def paint(self, text: str, colour: str) -> str:
        text = printable(text).replace("\n", "\\n")
        return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if self._colour and colour else text

    def row(self, label: str, text: str, colour: str = "") -> str:
        """Further lines are indented, so no text can pass for a line of the transcript."""
        lines = (text if self._full else shorten(text, 600)).replace("\r\n", "\n").split("\n")
        if len(lines) > _LINES and not self._full:
            lines[_LINES - 3 : -2] = [f"… {len(lines) - _LINES + 1} more lines"]
        body = f"\n{' ' * (_LABEL + 3)}".join(map(printable, lines))
        return f"  {self.paint(label.ljust(_LABEL), colour or 'dim')} {body}".rstrip()

    def change(self, label: str, old: str, new: str) -> Iterator[str]:
        """Two long texts are shown from near where they first differ."""
        differ = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
        skip = 0 if self._full else max(0, next(differ, min(len(old), len(new))) - 80)
        for name, text in ((label, new), ("  was", old)):
            yield self.row(name, f"… {text[skip:]}" if skip else text, "yellow")


class Transcript:
    """Each call of ``lines`` tells what has happened since the one before."""

    def __init__(self, source: Source, since: Since, style: Style) -> None:
        self.reader = Reader(source, since, on_restart=self._start_over)
        self._style = style
        self._trace = Trace()
        self._events_shown = 0
        self._has_started_over = False

    def _start_over(self) -> None:
        self._trace = Trace()
        self._events_shown = 0
        self._has_started_over = True

    def lines(self) -> Iterator[str]:
        events = self.reader.source.events()
        if len(events) < self._events_shown:
            self.reader.restart()
        requests = self.reader.read()
        if self._has_started_over:
            self._has_started_over = False
            yield self._style.paint("── the log starts over ──", "cyan")
        first = self.reader.first_call()
        news = [event for event in events[self._events_shown :] if event["call"] >= first]
        self._events_shown = len(events)
        ended = {event["call"]: event for event in news if event.get("event") == "ended"}
        marks = deque(event for event in news if event.get("event") != "ended")
        for request in requests:
            while marks and marks[0]["call"] <= request.call:
                yield self._mark(marks.popleft())
            yield from self._turn(self._trace.add(request), ended.pop(request.call, None))
        for call, event in ended.items():
            yield f"{self._style.paint(f'call {call}', 'bold')}  {words.ending(event)}"
        yield from map(self._mark, marks)

    def _mark(self, event: dict[str, Any]) -> str:
        return self._style.paint(f"── {words.event(event)} ──", "cyan")

    def _turn(self, turn: Turn, ended: dict[str, Any] | None) -> Iterator[str]:
        style, texts = self._style, self._trace.texts
        facts = [turn["at"], turn["path"], turn["model"]]
        if turn["agent"]:
            facts.append(f"agent {turn['agent']}")
        if turn["side"]:
            facts.append("side call")
        if diff := turn.get("diff"):
            facts.append(f"{diff['kept']} kept from call {diff['from']}")
        heading = style.paint(shorten("  ".join(filter(None, facts)), 300), "dim")
        yield style.paint(f"call {turn['call']}", "bold") + f"  {heading}"
        for shown in turn["messages"]:
            mark, text = shown["mark"], texts[shown["text"]]
            role = f"{shown['role']} {shown['tool']}" if "tool" in shown else shown["role"]
            calls = (f"{tool['name']} {texts[tool['args']]}" for tool in shown.get("tools", ()))
            said = "\n".join(filter(None, (text, *calls)))
            if mark == "changed":
                yield from style.change(f"changed {role}", texts[shown["was"]], said)
            else:
                yield style.row(role if mark == "added" else f"{mark} {role}", said, _MARKS[mark])
        yield from (style.row("note", note, "yellow") for note in turn["notes"])
        yield from self._answer(turn)
        if ended:
            yield style.row("ended", words.ending(ended))
        elif turn["waits"]:
            yield style.row("ended", "not yet, or the stub was killed")
        for kind, colour in (("problem", "red"), ("warning", "yellow")):
            for finding in turn[f"{kind}s"]:
                yield style.row(kind, f"{finding['code']}: {finding['message']}", colour)

    def _answer(self, turn: Turn) -> Iterator[str]:
        style, texts = self._style, self._trace.texts
        if manner := turn["manner"] or (turn["status"] and f"status {turn['status']}"):
            yield style.row("→", manner, "green")
        for key, label in (("reasoning", "→ reasoning"), ("text", "→ reply")):
            if texts[turn[key]]:
                yield style.row(label, texts[turn[key]], "green")
        for tool in turn["tools"]:
            again = f"  (the same call {tool['times']} times now)" if tool["times"] > 1 else ""
            yield style.row("→ tool", f"{tool['name']} {texts[tool['args']]}{again}", "green")


def diff_lines(diff: Diff, style: Style) -> Iterator[str]:
    groups = {"lost": diff.lost, "added": diff.added, "duplicated": diff.duplicated}
    totals = [f"{len(messages)} {mark}" for mark, messages in groups.items()]
    totals.append(f"{len(diff.changed)} changed")
    heading = style.paint(f"call {diff.a} → call {diff.b}", "bold")
    yield f"{heading}: {count(len(diff.kept), 'message')} kept, {', '.join(totals)}"
    if diff.system:
        yield from style.change("changed system", *diff.system)
    for old, new in diff.changed:
        yield from style.change(f"changed {new.role}", _content(old, True), _content(new, True))
    for mark, messages in groups.items():
        for message in messages:
            yield style.row(f"{mark} {message.role}", _content(message), _MARKS[mark] or "green")
    yield from (style.row("note", note, "yellow") for note in notes(diff))


def _content(message: Message, with_ids: bool = False) -> str:
    lines = [message.text]
    for call in message.tool_calls:
        lines.append(f"{call.name} {call.arguments}" + (f" ({call.id})" if with_ids else ""))
    lines += [f"[{attachment}]" for attachment in message.attachments]
    return "\n".join(filter(None, lines))
