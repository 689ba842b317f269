"""One point or unharmed run, as its log tells it. The judge sees nothing else."""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import dropwhile, groupby, takewhile
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from llmstub.core import jsontext
from llmstub.core.answer import STAMP_LENGTH, is_made_from
from llmstub.core.conversation import Conversation, Message, Tool, ToolCall
from llmstub.crash import clocks
from llmstub.dialects import spoken_by
from llmstub.engine.echoes import canonical, likeness, squeezed
from llmstub.engine.stamps import read_bookmark
from llmstub.log.effects import Arrival, Commit, counted
from llmstub.log.entry import LogEntry
from llmstub.log.state import Event
from llmstub.trace.diff import by_name
from llmstub.trace.parts import Part, Parts, Returned, parts_of, result_of
from llmstub.trace.trace import Added, Trace
from llmstub.trace.turn import Turn

_THIS_RUN = "<this run>"
_ID = re.compile(f"[0-9a-f]{{{STAMP_LENGTH},}}|(?<![0-9a-f])[0-9a-f]{{9}}(?![0-9a-f])")


class Placed(NamedTuple):
    """Where a call stood when it came. Its line keeps this."""

    life: int
    """How many harms came before it."""
    agent: str
    after: int
    """The position after the latest whole answer that it carries, or 0 if it carries none."""
    summary: int | None = None
    """The call whose summary it holds, if the unharmed run made none there."""
    position: int | None = None
    """The position of the step that it played, counting on past the script's end."""
    twin: int | None = None
    """The call of the first unharmed run that it was placed at."""
    sender: str = ""


@dataclass(eq=False)
class RunEffect:
    """A request for an effect."""

    run: "Run"
    arrival: Arrival
    call: int
    """The latest call that played a step, counted as a boundary's call is."""
    is_accepted: bool

    @property
    def step(self) -> "Call | None":
        """That call. An effect before the first is taken to be of the first."""
        return self.run.steps[max(0, self.call)] if self.run.steps else None

    @cached_property
    def name(self) -> str:
        return clocks.without_now(self.run.masked(self.arrival.effect.name), self.run.span)

    @cached_property
    def fields(self) -> dict[str, str]:
        """Each leaf of its body and query as JSON, under its path. A plain text has its lines."""
        text = self.run.masked(self.arrival.effect.text)
        body = jsontext.loads_or(text)
        if not isinstance(body, dict | list):
            body = {f"line {number}": line for number, line in enumerate(text.split("\n"), 1)}
        query = parse_qsl(self.run.masked(self.arrival.query), keep_blank_values=True)
        leaves = dict(_leaves(body)) | {f"?{name}": value for name, value in query}
        return {"the method": self.arrival.method} | {
            path: json.dumps(value, ensure_ascii=False)
            for path, value in leaves.items()
            if not any(_names(ignored, path) for ignored in self.arrival.ignore)
        }

    def differences(self, other: "RunEffect", fields: Iterable[str]) -> list[str]:
        return [field for field in fields if not self._agrees(other, field)]

    def _agrees(self, other: "RunEffect", field: str) -> bool:
        old, new = self.fields.get(field, ""), other.fields.get(field, "")
        return old == new or clocks.are_alike(old, self.run.span, new, other.run.span)


def _names(ignored: str, path: str) -> bool:
    """Whether a field of ``ignore`` is that leaf or holds it, at any depth."""
    ours, whole = (".".join(re.findall(r"[^.\[\]?]+", each)) for each in (ignored, path))
    return f".{ours}." in f".{whole}."


class RunCommit(NamedTuple):
    identity: str
    statement: str
    call: int


@dataclass(eq=False)
class Call:
    """A call for an answer, with all that it sent."""

    run: "Run"
    turn: Turn
    placed: Placed
    entry: LogEntry
    conversation: Conversation

    @property
    def number(self) -> int:
        return self.turn.call

    @property
    def gives_answer(self) -> bool:
        return not self.turn.fails

    @property
    def ends_turn(self) -> bool:
        """Whether its answer is for the user."""
        calls = self.turn.answer.calls
        return self.turn.is_answered and all(call.name == "finish" for call in calls)

    @cached_property
    def messages(self) -> list[Message]:
        """Its whole history, also what the provider holds, and what an early summary stands for."""
        messages = self._held_history() + self.conversation.messages
        if self.placed.summary is None:
            return messages
        return _summarised(self.run.by_number[self.placed.summary].messages, messages) + messages

    def _held_history(self) -> list[Message]:
        previous_id = self.conversation.previous_id
        for call in reversed(self.run.calls[: self.run.calls.index(self)] if previous_id else ()):
            if call.entry.stamp and call.entry.stamp in previous_id:
                made = zip(call.turn.answer.calls, self.conversation.open_calls or (), strict=False)
                calls = [replace(scripted, id=issued.id) for scripted, issued in made]
                answer = Message("assistant", call.turn.answer.text or "", calls)
                return [*(m for m in call.messages if m.role != "system"), answer]
        return []

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    @cached_property
    def parts(self) -> Parts:
        return Parts(self._parts)

    def _parts(self, role: str) -> Iterable[Part]:
        if role == "tool":
            return self._results()
        messages = (message for message in self.messages if message.role == role)
        return (part for message in messages for part in parts_of(message))

    def _results(self) -> Iterator[Part]:
        made: dict[str, tuple[str, Hashable]] = {}
        calls_of: Counter[str] = Counter()
        for message in self.messages:
            for call in message.tool_calls:
                if found := read_bookmark(call.id, self.placed.agent):
                    stamp, bookmark = found
                    made[call.id] = call.name, (bookmark.next_position, calls_of[stamp])
                    calls_of[stamp] += 1
                else:
                    made[call.id] = call.name, (call.name, canonical(call.arguments))
            if message.role == "tool":
                yield result_of(message, *made.get(message.tool_call_id or "", ()))

    @cached_property
    def returned(self) -> list[Returned]:
        groups = groupby(self.messages, lambda message: message.role == "assistant")
        return [self.run.returned(list(group)) for is_ours, group in groups if is_ours]

    def turns_with(self, answered: "Call") -> list[Returned]:
        """The turns that hold something of the answer to another call."""
        return self._turns_by_position.get(answered.placed.position, [])

    def whole_parts(self, answered: "Call") -> list[str]:
        """The parts of that answer which it has, whole."""
        played = answered.turn.played
        parts = (part for turn in self.turns_with(answered) for part in turn.whole_parts(played))
        return list(dict.fromkeys(parts))

    @cached_property
    def _turns_by_position(self) -> dict[int | None, list[Returned]]:
        found: dict[int | None, list[Returned]] = defaultdict(list)
        for turn in self.returned:
            for position in self.run.positions_in(turn, self.placed.agent):
                found[position].append(turn)
        return dict(found)

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return by_name(self.conversation.tools)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Each leaf under its path, without those that a retry may change."""
        dialect = spoken_by(self.entry.path, "", {})
        given = dialect.parameters_in(self.entry.body) | {"model": self.conversation.model}
        return dict(_leaves({k: v for k, v in given.items() if k not in dialect.delivery_keys}))


class Run:
    def __init__(self, entries: Iterable[LogEntry], events: list[Event], missing: int = 0) -> None:
        """``missing`` is how many requests the log lacks."""
        self.events = _of_the_agent(events)
        self.missing = missing
        self._own = [text for event in self.events_of("crashtest") for text in event["own"]]
        items = Trace().link((_without(self._own, entry) for entry in entries), events)
        added = [item for item in items if isinstance(item, Added)]
        self.lines = [item.turn.line for item in added]
        self.calls = [
            Call(self, turn, Placed(**entry.placed), entry, entry.conversation)
            for turn, entry, _ in added
            if entry.placed and entry.conversation
        ]
        self.by_number = {call.number: call for call in self.calls}
        self.steps = [call for call in self.calls if call.placed.position is not None]
        self._replies = [step for step in self.steps if not step.turn.answer.calls]
        self._step_numbers = [call.number for call in self.steps]
        self._returned: dict[Hashable, Returned] = {}
        self._positions: dict[tuple[Returned, str], set[int]] = {}

    def events_of(self, kind: str) -> list[Event]:
        return [event for event in self.events if event.get("event") == kind]

    @cached_property
    def optional(self) -> set[int | None]:
        """The unharmed calls of the turns that it was free to leave unfinished, or to drop."""
        return {twin for event in self.events_of("outcome") for twin in event.get("optional", ())}

    # What it did outside itself

    def _step_before(self, event: Event) -> int:
        return bisect_left(self._step_numbers, event["call"]) - 1

    def _effect(self, event: Event) -> RunEffect:
        is_accepted = event["event"] == "effect"
        return RunEffect(self, Arrival.of(event), self._step_before(event), is_accepted)

    @cached_property
    def attempts(self) -> list[RunEffect]:
        """Its effects, with those that a backend refused."""
        return [self._effect(e) for e in self.events if e.get("event") in ("effect", "refusal")]

    @cached_property
    def effects(self) -> list[RunEffect]:
        return [effect for effect in self.attempts if effect.is_accepted]

    @cached_property
    def counted_effects(self) -> list[RunEffect]:
        """Those with one key count once."""
        return list(map(self._effect, counted(self.events)))

    @cached_property
    def effects_after_cancel(self) -> list[RunEffect]:
        """Those that began after the signal, and before the agent was started again."""
        since = dropwhile(lambda event: event.get("event") != "cancel", self.events)
        events = takewhile(lambda event: event.get("event") != "restart", since)
        return [self._effect(e) for e in events if e.get("event") == "effect" and e.get("life")]

    @cached_property
    def commits(self) -> list[RunCommit]:
        commits = []
        for event in self.events_of("commit"):
            commit = Commit(event["backend"], event["statement"], event["digest"])
            commits.append(RunCommit(commit.identity, commit.statement, self._step_before(event)))
        return commits

    @cached_property
    def span(self) -> clocks.Span:
        first, last = (datetime.fromisoformat(self.events[index]["at"]) for index in (0, -1))
        return clocks.Span(int(first.timestamp()), int(last.timestamp()))

    def masked(self, text: str) -> str:
        """The text without what is this run's own, and without the ids that llmstub issued."""
        for own in self._own:
            text = text.replace(own, _THIS_RUN)
        return _ID.sub(lambda found: "<id>" if self._has_issued(found[0]) else found[0], text)

    def _has_issued(self, digits: str) -> bool:
        stamps = (call.entry.stamp for call in self.calls)
        return any(is_made_from(digits, stamp) for stamp in stamps if stamp)

    # Its answers

    def has_answered(self, text: str) -> bool:
        """Whether a text is one of this run's answers, or a piece of one."""
        return text in self._answers or squeezed(text) in self._all_answers

    @cached_property
    def _answers(self) -> set[str]:
        return {step.turn.answer.text or "" for step in self.steps}

    @cached_property
    def _all_answers(self) -> str:
        return "\n".join(map(squeezed, self._answers))

    # Every later request holds the same turns again, so each is worked out once.

    def returned(self, messages: Sequence[Message]) -> Returned:
        key = tuple(
            (
                m.text,
                m.reasoning,
                m.signature,
                *m.parts,
                *((c.id, c.arguments) for c in m.tool_calls),
            )
            for m in messages
        )
        if key not in self._returned:
            self._returned[key] = Returned(messages)
        return self._returned[key]

    def positions_in(self, turn: Returned, agent: str) -> set[int]:
        """The steps whose answers a turn holds something of, by their ids or else their content."""
        if (turn, agent) not in self._positions:
            bookmarks = [read_bookmark(echo.id, agent) for echo in turn.calls]
            by_id = [found[1] for found in bookmarks if found and found[1].is_step]
            renamed = [echo for echo, found in zip(turn.calls, bookmarks, strict=True) if not found]
            positions = {bookmark.next_position - 1 for bookmark in by_id}
            for step in self.steps if renamed else self._replies:
                if step.placed.agent == agent and _is_in(step.turn, turn, renamed):
                    positions.add(step.placed.position or 0)
            self._positions[turn, agent] = positions
        return self._positions[turn, agent]


def _is_in(answered: Turn, turn: Returned, renamed: list[ToolCall]) -> bool:
    calls = answered.answer.calls
    if not calls:
        return turn.has_text(answered.played)
    return any(likeness(answered.step, call, echo) == "same" for echo in renamed for call in calls)


def _of_the_agent(events: list[Event]) -> list[Event]:
    """Without the effects of ``--setup`` and ``--teardown``, which lie outside these marks."""
    kept, is_inside = [], False
    for event in events:
        kind = event.get("event")
        is_inside = kind == "crashtest" or (is_inside and kind != "outcome")
        if is_inside or kind not in ("effect", "refusal"):
            kept.append(event)
    return kept


def _without(own_texts: list[str], entry: LogEntry) -> LogEntry:
    """The entry without what it has only because it is of this run, such as its work folder."""
    line = entry.line
    for text in own_texts:
        line = line.replace(json.dumps(text, ensure_ascii=False)[1:-1].encode(), _THIS_RUN.encode())
    return entry if line == entry.line else LogEntry.decode(line)


def _summarised(before: list[Message], now: list[Message]) -> list[Message]:
    """The messages that a summary stands for, which are not lost."""
    kept = {part.text for message in now if message.role == "user" for part in parts_of(message)}
    gone = []
    for message in before:
        if message.role == "user":
            # Some dialects join a user's messages, so they are compared part by part.
            texts = [part.text for part in parts_of(message) if part.text not in kept]
            gone.append(Message("user", "\n".join(texts), parts=texts))
        elif message.role != "system" and message not in now:
            gone.append(message)
    return gone


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        yield f"{path}.length".lstrip("."), len(value)
        for index, inner in enumerate(value):
            yield from _leaves(inner, f"{path}[{index}]")
    elif value is not None:
        yield path, value
