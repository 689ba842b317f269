"""``sink show`` and ``sink diff`` for a terminal. What an agent sent stays text."""

from collections.abc import Iterator

from llmstub.core.answer import Answer
from llmstub.core.text import count, one_line, printable, shared_start, shorten
from llmstub.log.source import Source
from llmstub.log.state import Since
from llmstub.trace.diff import Diff, content_of, difference
from llmstub.trace.trace import Added, Follower
from llmstub.trace.turn import Change, MadeCall, Turn
from llmstub.views import words

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_MARKS = {"added": "", "lost": "red", "changed": "yellow", "duplicated": "red"}
_LABEL = 14
_LINES = 8
_LINES_IN_A_FAILURE = 200


class Style:
    def __init__(self, colour: bool, full: bool) -> None:
        self._colour = colour
        self._full = full

    def paint(self, text: str, colour: str) -> str:
        text = one_line(text)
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
        skip = 0 if self._full else max(0, shared_start(old, new) - 80)
        for name, text in ((label, new), ("  was", old)):
            yield self.row(name, f"… {text[skip:]}" if skip else text, "yellow")


class Transcript:
    """Each call of ``lines`` tells what has happened since the one before."""

    def __init__(self, source: Source, since: Since, style: Style) -> None:
        self._follower = Follower(source, since)
        self.gaps = self._follower.gaps
        self._style = style

    def lines(self) -> Iterator[str]:
        trace = self._follower.trace
        news = self._follower.news()
        if trace is not self._follower.trace:
            yield self._style.paint("── the log starts over ──", "cyan")
        for item in news:
            if isinstance(item, Added):
                yield from self._turn(item.turn)
            elif isinstance(item, Turn):
                yield f"{self._style.paint(f'call {item.call}', 'bold')}  {words.ended(item)}"
                yield from self._sent(item)
            elif said := words.event(item):
                yield self._style.paint(f"── {said} ──", "cyan")

    def _sent(self, turn: Turn) -> Iterator[str]:
        if status := words.status_of(turn):
            yield self._style.row("→ status", status, "green")
        if turn.error and not turn.line.problems:  # A problem has the same words.
            yield self._style.row("→ body", " ".join(turn.error.split()), "green")
        yield from self._answer(turn.got, turn.made_calls, "→", "green")

    def _turn(self, turn: Turn) -> Iterator[str]:
        style = self._style
        facts = [turn.line.at, turn.line.path, turn.model, words.played(turn), words.about(turn)]
        heading = style.paint(shorten("  ".join(filter(None, facts)), 300), "dim")
        yield style.paint(f"call {turn.call}", "bold") + f"  {heading}"
        for change in turn.changes:
            yield from self._change(change)
        yield from (style.row("note", note, "yellow") for note in words.notes_on(turn))
        if manner := words.manner_of(turn):
            yield style.row("step", manner)
        yield from self._sent(turn)
        if ended := words.ended(turn):
            yield style.row("ended", ended)
        if unsent := words.unsent(turn):
            yield from self._answer(unsent, [], "meant", "dim")
        for kind, colour, findings in (
            ("problem", "red", turn.line.problems),
            ("warning", "yellow", turn.line.warnings),
        ):
            for finding in findings:
                yield style.row(kind, f"{finding['code']}: {finding['message']}", colour)

    def _change(self, change: Change) -> Iterator[str]:
        message, role = change.message, change.whose
        if change.was:
            yield from self._style.change(f"changed {role}", *difference(change.was, message))
        else:
            label = role if change.mark == "added" else f"{change.mark} {role}"
            yield self._style.row(label, content_of(message), _MARKS[change.mark])

    def _answer(
        self, answer: Answer, made_calls: list[MadeCall], sign: str, colour: str
    ) -> Iterator[str]:
        for label, text in (("reasoning", answer.reasoning), ("reply", answer.text)):
            if text:
                yield self._style.row(f"{sign} {label}", text, colour)
        for index, call in enumerate(answer.calls):
            times = made_calls[index].times if made_calls else 1
            again = f"  (the same call {times} times now)" if times > 1 else ""
            yield self._style.row(f"{sign} tool", f"{call.name} {call.arguments}{again}", colour)


def shortened_transcript(source: Source) -> str:
    """What a failing test shows. The stub's start is left out, and the middle of a long run."""
    lines = list(Transcript(source, None, Style(False, False)).lines())
    if len(lines) > _LINES_IN_A_FAILURE:
        lines[20 : 20 - _LINES_IN_A_FAILURE] = ["…"]
    return "\n".join(lines[1:])


def diff_lines(diff: Diff, style: Style) -> Iterator[str]:
    groups = {"lost": diff.lost, "added": diff.added, "duplicated": diff.duplicated}
    totals = [f"{len(messages)} {mark}" for mark, messages in groups.items()]
    totals.append(f"{len(diff.changed)} changed")
    heading = style.paint(f"call {diff.a} → call {diff.b}", "bold")
    yield f"{heading}: {count(len(diff.kept), 'message')} kept, {', '.join(totals)}"
    if diff.system:
        yield from style.change("changed system", *diff.system)
    for old, new in diff.changed:
        yield from style.change(f"changed {new.role}", *difference(old, new))
    for mark, messages in groups.items():
        for message in messages:
            yield style.row(f"{mark} {message.role}", content_of(message), _MARKS[mark] or "green")
    yield from (style.row("note", note, "yellow") for note in words.notes(diff.tools, diff))
