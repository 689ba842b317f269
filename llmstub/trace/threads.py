"""Which call follows which, also where conversations interleave and begin with the same words."""

import re
from collections import OrderedDict, deque
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from llmstub.core.answer import short_id
from llmstub.core.conversation import Conversation
from llmstub.engine.echoes import quotes_answer
from llmstub.log.effects import SECOND_COPY
from llmstub.log.entry import LogEntry
from llmstub.log.spool import Spool
from llmstub.trace.diff import message_key, split_system
from llmstub.trace.turn import Turn

_REMEMBERED = 256


class _Outline(NamedTuple):
    """A request in brief. Each text is a hash, so that many conversations can be kept."""

    system: int
    role: int
    """The system prompt without its numbers and ids."""
    has_tools: bool
    messages: list[int]
    opening: int | None
    answers: int

    def extends(self, old: "_Outline") -> bool:
        return bool(old.messages) and self.messages[: len(old.messages)] == old.messages

    def repeats(self, old: "_Outline") -> bool:
        return self.messages == old.messages and not self.is_aside_from(old)

    def is_aside_from(self, old: "_Outline") -> bool:
        """Whether it has another purpose than the call that it goes on from, such as a title."""
        return self.role != old.role or (old.has_tools and not self.has_tools)


@dataclass
class _Tip:
    """The latest call of a conversation."""

    turn: Turn
    outline: _Outline
    entry: LogEntry | int
    """Once another conversation has had a call, this is its index in the spool."""
    step: Turn | None = None
    """The conversation's latest call that played a step."""
    has_had_answer: bool = False
    has_returned_ids: bool = False
    """Whether the conversation has sent back an id that it was given."""
    before_rule: "_Tip | None" = None
    """If a rule failed this call, it may have been a side call. Then this is the real tip."""


class _Fit(NamedTuple):
    """How well a request goes on from a tip. An earlier field outweighs all later ones."""

    has_its_ids: bool = False
    has_all_its_messages: bool = False
    closeness: int = 0
    """1 if it has just one answer more; or, with some messages gone, how many are left."""
    has_its_system_prompt: bool = False
    length: int = 0


class Threads:
    def __init__(self) -> None:
        self.interrupted_before = -1
        """The first call after the latest kill or restart."""
        self._count = 0
        self._tips: OrderedDict[int, _Tip] = OrderedDict()
        self._spool = Spool()
        self._side_calls: deque[Turn] = deque(maxlen=_REMEMBERED)
        self._refused_after: set[int] = set()
        """The steps after which their conversation was refused, as one is that is too long."""
        self._latest_step: dict[str | None, Turn] = {}

    def link(self, turn: Turn, entry: LogEntry) -> LogEntry | None:
        """Give a call its place, and return the request that it follows."""
        conversation = entry.conversation
        assert conversation
        outline = _outline(conversation)
        ids = " ".join(conversation.ids[-_REMEMBERED:])
        is_side_call = not (entry.is_turn or turn.fails)
        tip = self._best_tip(entry, conversation, outline, ids, is_side_call)
        turn.opening, before = outline.opening, None
        if tip:
            turn.follows, before = tip.turn, tip.entry
            self._note_refusal(turn, tip)
        # A call that a rule failed stays its conversation's, unless it plainly has another purpose.
        is_failed_side_call = tip and not entry.is_turn and outline.is_aside_from(tip.outline)
        if is_side_call:
            self._side_calls.append(turn)
            if tip and tip.before_rule and outline.repeats(tip.outline):
                # It retries the call that a rule failed, so that was a side call too.
                assert tip.turn.conversation
                self._tips[tip.turn.conversation] = tip.before_rule
        elif not is_failed_side_call:
            self._find_restart(turn, conversation, tip)
            self._make_tip(self._next_tip(tip, _Tip(turn, outline, entry), ids))
        return self._spool[before] if isinstance(before, int) else before

    def _note_refusal(self, turn: Turn, tip: _Tip) -> None:
        if tip.step and tip.has_had_answer and _is_refused(turn):
            # The error may itself be a step of the script.
            last_step = tip.step if turn.line.position is None else turn
            self._refused_after.add(last_step.call)

    def _find_restart(self, turn: Turn, conversation: Conversation, tip: _Tip | None) -> None:
        if turn.line.position is None:
            return
        latest = self._latest_step.get(turn.line.agent)
        self._latest_step[turn.line.agent] = turn
        for side_call in self._side_calls:
            is_since = latest and side_call.call > latest.call
            if is_since and quotes_answer(conversation, side_call.step, side_call.answer):
                turn.summary, turn.restarts_from = side_call, latest
        if tip and self._was_refused_after(tip.step):
            turn.restarts_from = tip.step
        elif self._was_refused_after(latest):  # With another task or prompt, it follows no call.
            turn.restarts_from = latest

    def _was_refused_after(self, step: Turn | None) -> bool:
        return step is not None and step.call in self._refused_after

    def _next_tip(self, old: _Tip | None, new: _Tip, ids: str) -> _Tip:
        turn = new.turn
        if old:
            new.step, new.has_had_answer = old.step, old.has_had_answer
            new.has_returned_ids = old.has_returned_ids or _is_among(old.turn.line.stamp, ids)
            if turn.line.rule is not None:
                new.before_rule = old.before_rule or self._spooled(old)
        if turn.line.position is not None:
            new.step = turn
        new.has_had_answer |= not turn.fails
        return new

    def _spooled(self, tip: _Tip) -> _Tip:
        """The same tip, with its request moved out of memory."""
        if isinstance(tip.entry, LogEntry):
            tip.entry = self._spool.append(tip.entry)
        return tip

    def _make_tip(self, tip: _Tip) -> None:
        number = tip.turn.follows and tip.turn.follows.conversation
        if not number:
            number = self._count = self._count + 1
        tip.turn.conversation = number
        self._tips.pop(number, None)
        if self._tips:
            self._spooled(next(reversed(self._tips.values())))
        self._tips[number] = tip
        if len(self._tips) > _REMEMBERED:
            self._tips.popitem(last=False)

    def _best_tip(
        self,
        entry: LogEntry,
        conversation: Conversation,
        outline: _Outline,
        ids: str,
        is_side_call: bool,
    ) -> _Tip | None:
        """Of those that fit equally well, it is the latest."""
        best, best_fit = None, None
        for tip in self._tips.values():
            # Only a call that played a step is known to be one agent's.
            are_steps = entry.position is not None and tip.turn.line.position is not None
            if are_steps and tip.turn.line.agent != entry.agent:
                continue
            if (entry.sender == SECOND_COPY) != (tip.turn.line.sender == SECOND_COPY):
                continue  # Each copy goes on from its own answers.
            if is_side_call and not outline.extends(tip.outline):
                continue
            fit = self._fit(tip, outline, conversation, ids)
            if fit and (best_fit is None or fit >= best_fit):
                best, best_fit = tip, fit
        return best

    def _fit(self, tip: _Tip, new: _Outline, conversation: Conversation, ids: str) -> _Fit | None:
        old = tip.outline
        same_system = old.system == new.system
        is_before_restart = tip.turn.call < self.interrupted_before
        was_cut_off = is_before_restart or not tip.turn.is_answered
        has_ids = _is_among(tip.turn.line.stamp, ids)
        if conversation.partial:
            return _Fit(has_ids, False, conversation.earlier_turns == old.answers + 1, same_system)
        if not new.answers:
            # It starts anew, unless it repeats one that was cut off, or adds to one.
            if old.opening == new.opening and self._may_start_again(tip, new):
                return _Fit(False, old.messages == new.messages, 0, same_system)
            is_longer = len(new.messages) > len(old.messages) and new.extends(old)
            return _Fit(False, True, 0, same_system) if is_longer else None
        if new.extends(old):
            is_next = new.answers > old.answers or was_cut_off
            # An error or a reply leaves no new id, and another conversation may have the old ones.
            has_ids |= tip.has_returned_ids
            return _Fit(has_ids, True, is_next, same_system, len(old.messages))
        if new.messages[:-1] == old.messages[:-1] and not (was_cut_off or has_ids):
            return None  # It is another question after the same examples.
        shared = len(set(old.messages).intersection(new.messages))
        if shared or has_ids or (same_system and is_before_restart):
            return _Fit(has_ids, False, shared, same_system)
        return None

    def _may_start_again(self, tip: _Tip, new: _Outline) -> bool:
        """Whether a request with the task of a tip, and with no answer, may be its client's."""
        turn = tip.turn
        # A call that a rule failed names no agent, so only its system prompt tells whose it is.
        if turn.line.rule is not None and tip.outline.role != new.role:
            return False
        if turn.call < self.interrupted_before:
            return True
        if turn.waits:  # The client of a call that is still held cannot send another.
            return bool(turn.ending) and not turn.is_answered
        if turn.fails and tip.outline.answers:  # A rate limit is no reason to drop a history.
            return self._was_refused_after(tip.step)
        return not turn.is_answered


def _is_among(stamp: str, ids: str) -> bool:
    return bool(stamp) and (stamp in ids or short_id(stamp) in ids)


def _is_refused(turn: Turn) -> bool:
    """Whether it got an error that sending it again would not mend."""
    is_scripted = turn.step.error == "context_length" or turn.step.status in (400, 413)
    return turn.fails and (is_scripted or turn.line.step is None)


def _outline(conversation: Conversation) -> _Outline:
    system, messages = split_system(conversation)
    keys = [hash(message_key(message)) for message in messages]
    users = (key for key, message in zip(keys, messages, strict=True) if message.role == "user")
    return _Outline(
        system=hash(system),
        role=_role_in(system),
        has_tools=bool(conversation.tools),
        messages=keys,
        opening=next(users, None),
        answers=conversation.turn,
    )


@lru_cache(maxsize=16)
def _role_in(system: str) -> int:
    """Runs of hex digits and separators go too, as a UUID has letters among its digits."""
    return hash(re.sub(r"[\da-f:./-]{4,}|\d", "", system))
