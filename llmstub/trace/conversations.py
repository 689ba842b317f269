"""Telling interleaved conversations apart, also where they begin with the same words."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from llmstub.core.conversation import Conversation
from llmstub.log.entry import LogEntry
from llmstub.log.spool import Spool
from llmstub.trace.diff import message_key, split_system
from llmstub.trace.model import Turn

_REMEMBERED = 256


class _Outline(NamedTuple):
    """A request in brief. Each text is a hash, so that many conversations can be kept."""

    system: int
    messages: list[int]
    opening: int | None
    turn: int


@dataclass
class _Tip:
    """The latest call of a conversation."""

    turn: Turn
    outline: _Outline
    stamp: str
    has_agent: bool
    entry: LogEntry | int
    """Once another conversation has had a call, this is its index in the spool."""


class Before(NamedTuple):
    turn: Turn
    entry: LogEntry


class Conversations:
    def __init__(self) -> None:
        self.count = 0
        self.interrupted_before = -1
        """The first call after the latest kill or restart."""
        self._tips: OrderedDict[int, _Tip] = OrderedDict()
        self._spool = Spool()
        self._last_outline = _Outline(0, [], None, 0)

    def before(self, entry: LogEntry, only_if_extended: bool = False) -> Before | None:
        """The call that this one goes on from."""
        conversation = entry.conversation
        assert conversation
        outline = self._last_outline = _outline(conversation)
        ids = " ".join(conversation.ids[-_REMEMBERED:])
        best, best_fit = None, None
        for tip in self._tips.values():
            # Only a call that played a step is known to be one agent's.
            if entry.position is not None and tip.has_agent and tip.turn.agent != entry.agent:
                continue
            if only_if_extended and not _extends(outline, tip.outline):
                continue
            fit = self._fit(tip, outline, conversation, ids)
            if fit and (best_fit is None or fit >= best_fit):
                best, best_fit = tip, fit
        if best is None:
            return None
        found = best.entry
        return Before(best.turn, found if isinstance(found, LogEntry) else self._spool[found])

    def add(self, entry: LogEntry, turn: Turn, before: Before | None) -> None:
        """Make the call that ``before`` was last asked about the latest of its conversation."""
        if before is None:
            self.count += 1
        turn.conversation = number = (before and before.turn.conversation) or self.count
        self._tips.pop(number, None)
        latest = next(reversed(self._tips.values()), None)
        if latest and isinstance(latest.entry, LogEntry):
            latest.entry = self._spool.append(latest.entry)
        outline = self._last_outline
        self._tips[number] = _Tip(turn, outline, entry.stamp, entry.position is not None, entry)
        if len(self._tips) > _REMEMBERED:
            self._tips.popitem(last=False)

    def _fit(
        self, tip: _Tip, new: _Outline, conversation: Conversation, ids: str
    ) -> tuple[int, ...] | None:
        """How well a request goes on from a tip. Larger is better, and None is not at all."""
        old = tip.outline
        carries_answer = bool(tip.stamp) and tip.stamp in ids
        same_system = old.system == new.system
        if conversation.partial:
            return carries_answer, False, conversation.earlier_turns == old.turn + 1, same_system
        was_cut_off = tip.turn.call < self.interrupted_before or not tip.turn.is_answered
        if not new.turn:
            # A request with no answer in it starts anew, unless it repeats one that was cut off.
            if was_cut_off and old.opening == new.opening and not self._is_waiting(tip):
                return False, old.messages == new.messages, same_system
            is_longer = len(new.messages) > len(old.messages) and _extends(new, old)
            return (False, True, same_system) if is_longer else None
        if _extends(new, old):
            is_next = new.turn > old.turn or was_cut_off
            return carries_answer, True, is_next, same_system, len(old.messages)
        if new.messages[:-1] == old.messages[:-1] and not (was_cut_off or carries_answer):
            # It is another question after the same examples.
            return None
        shared = len(set(old.messages).intersection(new.messages))
        if shared or carries_answer or (same_system and tip.turn.call < self.interrupted_before):
            return carries_answer, False, shared, same_system
        return None

    def _is_waiting(self, tip: _Tip) -> bool:
        """The client of a call that is still held cannot be the one that sends it again."""
        is_current = tip.turn.call >= self.interrupted_before
        return is_current and tip.turn.waits and tip.turn.ending is None


def _outline(conversation: Conversation) -> _Outline:
    system, messages = split_system(conversation)
    keys = [hash(message_key(message)) for message in messages]
    users = (key for key, message in zip(keys, messages, strict=True) if message.role == "user")
    return _Outline(hash(system), keys, next(users, None), conversation.turn)


def _extends(new: _Outline, old: _Outline) -> bool:
    return bool(old.messages) and new.messages[: len(old.messages)] == old.messages
