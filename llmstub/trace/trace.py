"""A log as a run: for each call only what is new in it, and what the stub answered."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.conversation import Conversation, Message, as_kind, full_name
from llmstub.core.text import shorten
from llmstub.dialects import route_for
from llmstub.log.entry import LogEntry
from llmstub.script.model import logged_step
from llmstub.trace import words
from llmstub.trace.conversations import Before, Conversations
from llmstub.trace.diff import Diff, canonical, compare, parameters_of
from llmstub.trace.model import Change, Event, MadeCall, Settings, Turn
from llmstub.trace.received import before_break

_LONGEST_BODY = 100_000


class Added(NamedTuple):
    turn: Turn
    entry: LogEntry
    follows: LogEntry | None
    """The call that it goes on from."""


class Trace:
    def __init__(self) -> None:
        self.turns: dict[int, Turn] = {}
        self.touched: set[int] = set()
        """The calls that later ones or events have added to. A view may empty it."""
        self._conversations = Conversations()
        self._early_endings: dict[int, Event] = {}
        self._made: dict[tuple[int | None, str], tuple[int, MadeCall]] = {}
        """By its conversation and the id that came back, each tool call and its call's number."""

    def read(self, entries: Iterable[LogEntry], events: list[Event]) -> Iterator[Added | Event]:
        """Take in what is new, and yield it in order. An ending comes only if its call is old."""
        marks: deque[Event] = deque()
        for event in events:
            if event.get("event") != "ended":
                marks.append(event)
            elif event["call"] in self.turns:
                self.turns[event["call"]].ending = event
                self.touched.add(event["call"])
                yield event
            else:
                self._early_endings[event["call"]] = event
        for entry in entries:
            while marks and marks[0]["call"] <= entry.call:
                yield self._mark(marks.popleft())
            yield self._add(entry)
        yield from map(self._mark, marks)

    def _mark(self, event: Event) -> Event:
        if event.get("event") in ("start", "kill"):
            self._conversations.interrupted_before = event["call"]
        return event

    def _add(self, entry: LogEntry) -> Added:
        turn = self.turns[entry.call] = _turn(entry)
        turn.ending = self._early_endings.pop(entry.call, None)
        conversation = entry.conversation
        if conversation is None:
            sent = jsontext.dumps(entry.body) if entry.raw is None else entry.raw
            turn.changes = [Change("added", Message("body", shorten(sent, _LONGEST_BODY)))]
            return Added(turn, entry, None)
        route = route_for(entry.path)
        generates = route is not None and route.respond is None
        # A call that a rule failed is still its conversation's, which will most likely retry it.
        is_side_call = not (entry.is_turn or (generates and turn.fails))
        before = self._conversations.before(entry, is_side_call) if generates else None
        if not is_side_call:
            self._conversations.add(entry, turn, before)
        if before:
            self._add_changes(turn, before, compare(before.entry, entry), conversation)
        else:
            turn.changes = [Change("added", message) for message in conversation.messages]
            parameters = {key: (None, value) for key, value in parameters_of(entry).items()}
            turn.settings = Settings(list(conversation.tools), {}, parameters if generates else {})
        return Added(turn, entry, before.entry if before else None)

    def _add_changes(
        self, turn: Turn, before: Before, diff: Diff, conversation: Conversation
    ) -> None:
        number = before.turn.conversation
        added = self._without_echo(diff.added, before.turn, conversation)
        changes = [
            *_system_change(diff),
            *(Change("lost", message) for message in diff.lost),
            *(Change("changed", new, old) for old, new in diff.changed),
            *(self._added(message, before.turn) for message in added),
            *(Change("duplicated", message) for message in diff.duplicated),
        ]
        turn.changes = [self._paired(change, number) for change in changes]
        turn.follows, turn.kept, turn.notes = before.turn.call, len(diff.kept), words.notes(diff)
        turn.is_retry = diff.is_prefix and not (diff.added or diff.duplicated)
        turn.is_reordered, turn.only_appends = diff.reordered, diff.is_prefix or diff.partial
        has_answer = bool(before.turn.answer.text or before.turn.answer.calls)
        is_sent_back = conversation.partial or any(m.role == "assistant" for m in diff.added)
        goes_on = diff.is_prefix and not turn.is_retry and turn.conversation is not None
        turn.drops_answer = goes_on and has_answer and before.turn.is_answered and not is_sent_back
        if turn.drops_answer:
            turn.notes.append(f"the answer to call {before.turn.call} is not sent back")
        new_tools = {*diff.tools.get("added", ()), *diff.tools.get("changed", ())}
        tools = [t for t in conversation.tools if full_name(t.namespace, t.name) in new_tools]
        turn.settings = Settings(tools, diff.tools, diff.parameters)

    def _without_echo(
        self, added: list[Message], answered: Turn, conversation: Conversation
    ) -> list[Message]:
        """The stub's last answer has been shown, if it comes back as it was. Its ids are noted."""
        echoes = [message for message in added if message.role == "assistant"]
        unclaimed = [made for made in answered.made_calls if not made.id]
        pairs = list(zip(conversation.open_calls or (), unclaimed, strict=False))
        for call in (call for message in echoes for call in message.tool_calls):
            for made, scripted in zip(answered.made_calls, answered.answer.calls, strict=True):
                is_same = canonical(as_kind(scripted, call.kind)) == canonical(call.arguments)
                is_named = made.name in (call.name, full_name(call.namespace, call.name))
                if is_same and is_named and not made.id:
                    made.id = call.id
                    pairs.append((call, made))
                    break
        for call, made in pairs:
            made.id = call.id
            self._made[answered.conversation, call.id] = answered.call, made
            self.touched.add(answered.call)
        calls = sum(len(message.tool_calls) for message in echoes)
        text = "".join(message.text for message in echoes)
        has_same_text = text.split() == (answered.answer.text or "").split()
        if has_same_text and calls == len(pairs) == len(answered.made_calls):
            return [message for message in added if message.role != "assistant"]
        return added

    def _added(self, message: Message, answered: Turn) -> Change:
        """An answer that comes back with other arguments is changed, but its ids are noted."""
        names = [call.name for call in message.tool_calls]
        made_calls = answered.made_calls
        if names != [made.name for made in made_calls] or all(made.id for made in made_calls):
            return Change("added", message)
        meant = []
        for call, made in zip(message.tool_calls, made_calls, strict=True):
            meant.append(replace(call, arguments=made.arguments))
            if not made.id:
                made.id = call.id
                self._made[answered.conversation, call.id] = answered.call, made
        self.touched.add(answered.call)
        was = Message("assistant", answered.answer.text or "", meant)
        return Change("changed", message, was)

    def _paired(self, change: Change, conversation: int | None) -> Change:
        found = self._made.get((conversation, change.message.tool_call_id or ""))
        if found is None:
            return change
        call, made = found
        is_paired = change.mark == "added" and made.result is None
        if is_paired:
            made.result = change.message
            self.touched.add(call)
        has_twin = sum(other.name == made.name for other in self.turns[call].made_calls) > 1
        arguments = made.arguments if has_twin else ""
        return change._replace(tool=made.name, arguments=arguments, is_paired=is_paired)


def _turn(entry: LogEntry) -> Turn:
    resolved, conversation = logged_step(entry.step), entry.conversation
    answer = resolved.answer
    earlier = [
        (call.name, canonical(call.arguments))
        for message in (conversation.messages if conversation and answer.calls else ())
        for call in message.tool_calls
    ]
    made_calls = [
        MadeCall(
            call.name, call.arguments, 1 + earlier.count((call.name, canonical(call.arguments)))
        )
        for call in answer.calls
    ]
    played = ""
    if entry.rule is not None:
        played = f"rule {entry.rule + 1}"
    elif entry.index is not None:
        played = f"step {entry.index + 1}"
    return Turn(
        call=entry.call,
        at=entry.at,
        time=entry.time,
        path=entry.path,
        model=conversation.model if conversation else None,
        agent=entry.agent,
        status=entry.status,
        usage=entry.usage,
        problems=entry.problems,
        warnings=entry.warnings,
        played=played,
        step=resolved.step,
        errand=conversation.errand if conversation else None,
        answer=answer,
        before_break=before_break(entry, resolved.step, answer),
        made_calls=made_calls,
    )


def _system_change(diff: Diff) -> Iterator[Change]:
    if diff.system:
        old, new = (Message("system", text) for text in diff.system)
        yield Change("changed", new, old) if new.text else Change("lost", old)
