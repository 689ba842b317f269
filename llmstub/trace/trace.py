"""``Trace``: a log as a run. It does no I/O of its own, beyond keeping large requests on disk.

``threads`` says which call follows which, ``engine.echoes`` whether an answer came back, and
``diff`` what changed. The views, ``sink diff`` and the crash test all read a run through here.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.conversation import Conversation, Message, ToolCall
from llmstub.core.errors import Failed, UsageError
from llmstub.core.text import shorten
from llmstub.engine.echoes import canonical, likeness
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Gap, Log
from llmstub.log.source import LocalSource, Source
from llmstub.log.state import Event, Since
from llmstub.log.writer import is_served
from llmstub.script.model import logged_step
from llmstub.trace.diff import Diff, by_name, compare, parameters_of
from llmstub.trace.parts import Returned
from llmstub.trace.threads import Threads
from llmstub.trace.turn import Change, MadeCall, Turn

_LONGEST_BODY = 100_000


class Added(NamedTuple):
    turn: Turn
    entry: LogEntry
    before: LogEntry | None
    """The request that it follows."""


class Trace:
    def __init__(self) -> None:
        self.turns: dict[int, Turn] = {}
        self.touched: set[int] = set()
        """The calls that later ones or events have added to. A view may empty it."""
        self._threads = Threads()
        self._early: dict[int, Event] = {}
        """Word of deliveries whose calls are yet to be read."""
        self._open: list[Turn] = []
        """The calls that were still waiting when they were read."""
        self._made: dict[tuple[int | None, str], tuple[Turn, MadeCall]] = {}
        """Each tool call and the call that got it, by conversation and the id that came back."""

    def link(
        self, entries: Iterable[LogEntry], events: list[Event], is_server_gone: bool = False
    ) -> Iterator[Added | Turn | Event]:
        """Yield what is new, in order. A ``Turn`` is an old call whose answer got further."""
        marks: deque[Event] = deque()
        for event in events:
            if event.get("event") not in ("stalled", "ended"):
                marks.append(event)
            elif turn := self.turns.get(event["call"]):
                turn.delivery = event
                self.touched.add(turn.call)
                yield turn
            else:
                self._early[event["call"]] = event
        starts = (event["call"] for event in marks if event.get("event") == "start")
        lost_before = math.inf if is_server_gone else max(starts, default=0)
        waiting, self._open = self._open, []
        yield from (turn for turn in waiting if self._lose(turn, lost_before))
        for entry in entries:
            while marks and marks[0]["call"] <= entry.call:
                yield self._mark(marks.popleft())
            added = self._add(entry)
            self._lose(added.turn, lost_before)
            yield added
        yield from map(self._mark, marks)

    def read(
        self, entries: Iterable[LogEntry], events: list[Event], is_server_gone: bool = False
    ) -> Iterator[Added | Turn | Event]:
        """The same, and work out what is new in each call."""
        for item in self.link(entries, events, is_server_gone):
            if isinstance(item, Added):
                self._find_changes(*item)
            yield item

    def _lose(self, turn: Turn, lost_before: float) -> bool:
        """End a call that a killed server left open, and say whether it was one."""
        if not turn.is_open:
            return False
        if turn.call >= lost_before:
            self._open.append(turn)
            return False
        turn.lose()
        self.touched.add(turn.call)
        return True

    def _mark(self, event: Event) -> Event:
        if event.get("event") in ("start", "kill", "cancel"):
            self._threads.interrupted_before = event["call"]
        return event

    def _add(self, entry: LogEntry) -> Added:
        conversation = entry.conversation
        turn = self.turns[entry.call] = Turn(
            entry.without_request(),
            logged_step(entry.step),
            conversation.model if conversation else None,
            conversation.errand if conversation else None,
            self._early.pop(entry.call, None),
        )
        return Added(turn, entry, self._threads.link(turn, entry) if entry.generates else None)

    # What is new in a call

    def _find_changes(self, turn: Turn, entry: LogEntry, before: LogEntry | None) -> None:
        conversation = entry.conversation
        if conversation is None:
            sent = jsontext.dumps(entry.body) if entry.raw is None else entry.raw
            turn.changes = [Change("added", Message("body", shorten(sent, _LONGEST_BODY)))]
            return
        turn.made_calls = _made_calls(turn, conversation)
        if before and turn.follows:
            self._take_diff(turn, turn.follows, compare(before, entry), conversation)
            return
        turn.changes = [Change("added", message) for message in conversation.messages]
        turn.tools = list(conversation.tools)
        if entry.generates:
            turn.parameters = {key: (None, value) for key, value in parameters_of(entry).items()}

    def _take_diff(self, turn: Turn, before: Turn, diff: Diff, conversation: Conversation) -> None:
        changes = [
            *_system_change(diff),
            *(Change("lost", message) for message in diff.lost),
            *(Change("changed", new, old) for old, new in diff.changed),
            *self._beside_the_answer(diff.added, before, conversation),
            *(Change("duplicated", message) for message in diff.duplicated),
        ]
        turn.changes = [self._paired(change, before.conversation) for change in changes]
        turn.kept, turn.reordered, turn.partial = len(diff.kept), diff.reordered, diff.partial
        turn.is_retry = diff.is_prefix and not (diff.added or diff.duplicated)
        turn.only_appends = diff.is_prefix or diff.partial
        has_answer = bool(before.answer.text or before.answer.calls) and before.is_answered
        is_sent_back = conversation.partial or any(m.role == "assistant" for m in diff.added)
        goes_on = diff.is_prefix and not turn.is_retry and turn.conversation is not None
        turn.drops_answer = goes_on and has_answer and not is_sent_back
        new_tools = {*diff.tools.get("added", ()), *diff.tools.get("changed", ())}
        turn.tools = [
            tool for name, tool in by_name(conversation.tools).items() if name in new_tools
        ]
        turn.tool_changes, turn.parameters = diff.tools, diff.parameters

    def _beside_the_answer(
        self, added: list[Message], answered: Turn, conversation: Conversation
    ) -> list[Change]:
        """The added messages. The last answer is no change if it comes back as it was."""
        returned = Returned([message for message in added if message.role == "assistant"])
        made_calls = answered.made_calls
        unclaimed = [made for made in made_calls if not made.id]
        pairs = list(zip(conversation.open_calls or (), unclaimed, strict=False))
        for echo in returned.calls:
            for made, call in zip(made_calls, answered.answer.calls, strict=True):
                if not made.id and likeness(answered.step, call, echo) == "same":
                    made.id = echo.id
                    pairs.append((echo, made))
                    break
        for echo, made in pairs:
            self._note_id(answered, made, echo)
        has_all_calls = len(returned.calls) == len(pairs) == len(made_calls)
        if has_all_calls and returned.has_only_text(answered.answer):
            return [Change("added", message) for message in added if message.role != "assistant"]
        return [self._added_or_edited(message, answered) for message in added]

    def _added_or_edited(self, message: Message, answered: Turn) -> Change:
        """An answer that comes back with other arguments is changed, but its ids are noted."""
        names = [call.name for call in message.tool_calls]
        made_calls = answered.made_calls
        if names != [made.name for made in made_calls] or all(made.id for made in made_calls):
            return Change("added", message)
        meant = []
        for echo, made in zip(message.tool_calls, made_calls, strict=True):
            meant.append(replace(echo, arguments=made.arguments))
            if not made.id:
                self._note_id(answered, made, echo)
        return Change("changed", message, Message("assistant", answered.answer.text or "", meant))

    def _note_id(self, answered: Turn, made: MadeCall, echo: ToolCall) -> None:
        made.id = echo.id
        self._made[answered.conversation, echo.id] = answered, made
        self.touched.add(answered.call)

    def _paired(self, change: Change, conversation: int | None) -> Change:
        found = self._made.get((conversation, change.message.tool_call_id or ""))
        if found is None:
            return change
        answered, made = found
        is_paired = change.mark == "added" and made.result is None
        if is_paired:
            made.result = change.message
            self.touched.add(answered.call)
        has_twin = sum(other.name == made.name for other in answered.made_calls) > 1
        arguments = made.arguments if has_twin else ""
        return change._replace(tool=made.name, arguments=arguments, is_paired=is_paired)


def _made_calls(turn: Turn, conversation: Conversation) -> list[MadeCall]:
    messages = conversation.messages if turn.answer.calls else ()
    earlier = Counter((c.name, canonical(c.arguments)) for m in messages for c in m.tool_calls)
    return [
        MadeCall(call.name, call.arguments, 1 + earlier[call.name, canonical(call.arguments)])
        for call in turn.answer.calls
    ]


def _system_change(diff: Diff) -> Iterator[Change]:
    if diff.system:
        old, new = (Message("system", text) for text in diff.system)
        yield Change("changed", new, old) if new.text else Change("lost", old)


# Which calls a diff compares, when it is not told


class Pair(NamedTuple):
    a: int
    b: int
    shares_history: bool = True
    """If not, B begins a conversation beside A's, and should share only its cached prompt."""


def pairs(entries: Iterable[LogEntry], events: list[Event]) -> list[Pair]:
    """Each call that no rule answered, with the last such call of its conversation.

    A new conversation may be an old one that has lost its history. So it is compared with the one
    that began alike or else came last, unless that is seen to go on.
    """
    added = (item for item in Trace().link(entries, events) if isinstance(item, Added))
    turns = [item.turn for item in added if item.entry.is_turn]
    last_of = {turn.conversation: turn for turn in turns}
    by_conversation: dict[int | None, Turn] = {}
    by_opening: dict[tuple[str | None, int | None], Turn] = {}
    by_agent: dict[str | None, Turn] = {}
    found = []
    for previous, turn in zip([None, *turns], turns, strict=False):
        agent = turn.line.agent
        alike = by_opening.get((agent, turn.opening))
        if before := by_conversation.get(turn.conversation):
            found.append(Pair(before.call, turn.call))
        elif alike and last_of[alike.conversation] is alike:
            found.append(Pair(alike.call, turn.call))
        elif before := by_agent.get(agent):
            is_abandoned = before is previous and last_of[before.conversation] is before
            found.append(Pair(before.call, turn.call, is_abandoned))
        by_conversation[turn.conversation] = by_opening[agent, turn.opening] = turn
        by_agent[agent] = turn
    if not found:
        raise Failed("There are not two calls to compare.", "`llmstub sink show` lists the calls.")
    return found


def diffs(entries: Iterable[LogEntry], chosen: list[Pair]) -> Iterator[Diff]:
    """A request is kept only until the last pair that needs it."""
    uses = Counter(call for pair in chosen for call in (pair.a, pair.b))
    kept: dict[int, LogEntry] = {}
    unread = iter(entries)
    for a, b, _ in chosen:
        while absent := [call for call in (a, b) if call not in kept]:
            entry = next(unread, None)
            if entry is None:
                raise UsageError(f"There is no call {absent[0]}.", "Calls count from 0.")
            if uses[entry.call]:
                kept[entry.call] = entry
        yield compare(kept[a], kept[b])
        uses.subtract((a, b))
        kept = {call: entry for call, entry in kept.items() if uses[call]}


class Follower:
    def __init__(self, source: Source, since: Since = None) -> None:
        self.name = source.name
        self.trace = Trace()
        """It is a new one once the log has started over."""
        self._log = Log(source, since, on_restart=self._start_over)

    def _start_over(self) -> None:
        self.trace = Trace()

    def news(self) -> Iterator[Added | Turn | Event]:
        """What has happened since the last time. ``trace`` holds for it from this call on."""
        entries, events = self._log.news()
        return self.trace.read(entries, events, self._is_server_gone())

    def _is_server_gone(self) -> bool:
        """The lock is tried last, as a server that starts at that moment would find it taken."""
        source = self._log.source
        if not isinstance(source, LocalSource):
            return False
        return self._log.state.server.has_no_process and not is_served(source.files)

    @property
    def epoch(self) -> str:
        return self._log.state.epoch

    def gaps(self) -> list[Gap]:
        """What the trace lacks, as of the last news."""
        return self._log.gaps(self._log.since, bodies=True)
