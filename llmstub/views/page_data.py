"""A trace as the data of the page.

Every text is stored once and referred to by number, and a request holds only what the one before it
lacks. So the data grows with the conversation, and not with the square of it.
"""

import math
import re
from collections import Counter, OrderedDict
from typing import Any

from llmstub.core import fastjson, limits
from llmstub.core.answer import Answer
from llmstub.core.conversation import Attachment, Message
from llmstub.core.text import count, shared_start
from llmstub.dialects import spoken_by
from llmstub.log.entry import LogEntry
from llmstub.log.source import Source
from llmstub.log.state import Event, Since
from llmstub.trace.diff import content_of, difference
from llmstub.trace.trace import Added, Follower
from llmstub.trace.turn import Change, MadeCall, Turn
from llmstub.views import words

Json = dict[str, Any]

_REQUESTS_KEPT = 256
_OF_THE_LINE = ("call", "at", "time", "path", "agent", "problems", "warnings")
_COLOURS = {"lost": "red", "duplicated": "red", "changed": "amber"}
_MARK_COLOURS = {
    **dict.fromkeys(("kill", "cancel", "overlap"), "red"),
    "effect": "green",
    "route_unknown": "amber",
}


class Texts:
    def __init__(self) -> None:
        self.all: list[str] = []
        self._numbers: dict[str, int] = {}

    def number(self, text: str | None) -> int:
        number = self._numbers.setdefault(text or "", len(self.all))
        if number == len(self.all):
            self.all.append(text or "")
        return number


class PageData:
    """Each ``update`` reads only what is new. Several runs on one page can share their texts."""

    def __init__(self, source: Source, since: Since, texts: Texts) -> None:
        self._follower = Follower(source, since)
        self.texts = texts
        self._start_over()

    def _start_over(self) -> None:
        self.trace = self._follower.trace
        self.items: list[int | Json] = []
        """Each mark, and the number of a call whenever that was added or changed."""
        self._requests: dict[int, Json] = {}
        self._lists: OrderedDict[int, dict[str, list[int]]] = OrderedDict()

    @property
    def epoch(self) -> str:
        return self._follower.epoch

    def update(self, until: float = math.inf) -> None:
        """With ``until``, it reads no further than that call, and must not be updated again."""
        news = self._follower.news()
        if self.trace is not self._follower.trace:
            self._start_over()
        added = set()
        for item in news:
            if isinstance(item, Added) and item.turn.call >= until:
                break
            if isinstance(item, Added):
                self._requests[item.turn.call] = self._request(item.entry, item.turn.follows)
                self.items.append(item.turn.call)
                added.add(item.turn.call)
            elif not isinstance(item, Turn) and words.event(item):
                self.items.append(self._mark(item))
        self.items += sorted((self.trace.touched & self._requests.keys()) - added)
        self.trace.touched.clear()

    def to_json(self, first_item: int = 0) -> Json:
        """It may add to ``texts``, so take those afterwards."""
        items = self.items[first_item:]
        calls = dict.fromkeys(item for item in items if isinstance(item, int))
        return {
            "name": self._follower.name,
            "gaps": [f"{gap.message}." for gap in self._follower.gaps()],
            "turns": [self._turn(self.trace.turns[call]) for call in calls],
            "marks": [item for item in items if not isinstance(item, int)],
        }

    def _request(self, entry: LogEntry, follows: Turn | None) -> Json:
        """The body as JSON texts. The start that a list shares with ``follows`` is only counted."""
        if type(entry.body) is not dict:
            text = entry.raw if entry.body is None else fastjson.dumps(entry.body).decode()
            return {"text": self.texts.number(text)}
        earlier = {} if follows is None else self._lists.get(follows.call, {})
        lists: dict[str, list[int]] = {}
        members: list[Any] = []
        for key, value in entry.body.items():
            if type(value) is not list:
                members.append([key, self._json(value)])
                continue
            numbers = lists[key] = list(map(self._json, value))
            shared = shared_start(earlier.get(key, ()), numbers)
            members.append([key, numbers[shared:], shared])
        self._lists[entry.call] = lists
        if len(self._lists) > _REQUESTS_KEPT:
            self._lists.popitem(last=False)
        history = list(spoken_by(entry.path, "", {}).history_keys)
        return {"members": members, "history": history, "headers": self._json(entry.headers)}

    def _json(self, value: Any) -> int:
        return self.texts.number(fastjson.dumps(value).decode())

    def _turn(self, turn: Turn) -> Json:
        unsent, ended = words.unsent(turn), words.ended(turn)
        return {
            **{key: getattr(turn.line, key) for key in _OF_THE_LINE},
            "model": turn.model,
            "usage": turn.usage,
            "status": words.status_of(turn),
            "isOpen": turn.is_open,
            "hasNewSetup": bool(turn.tools or turn.parameters),
            "conversation": turn.conversation,
            "follows": turn.follows and turn.follows.call,
            "played": words.played(turn),
            "notes": words.notes_on(turn),
            "about": words.about(turn),
            "manner": words.manner_of(turn),
            "error": self.texts.number(turn.error),
            "ended": ended,
            "outcome": _outcome(turn, ended),
            "badges": _badges(turn),
            "messages": [self._change(change) for change in turn.changes if not change.is_paired],
            "got": self._answer(turn.got, turn.made_calls),
            "unsent": unsent and self._answer(unsent, []),
            "request": self._requests[turn.call],
        }

    def _answer(self, answer: Answer, made_calls: list[MadeCall]) -> Json:
        calls: list[Json] = [
            {"name": call.name, "args": self.texts.number(call.arguments)} for call in answer.calls
        ]
        for call, made in zip(calls, made_calls, strict=False):
            call |= {"id": made.id, "times": made.times}
            call["result"] = made.result and self._message(made.result)
        return {
            "reasoning": self.texts.number(answer.reasoning),
            "text": self.texts.number(answer.text),
            "calls": calls,
        }

    def _mark(self, event: Event) -> Json:
        kind = str(event.get("event"))
        mark = {"call": event["call"], "kind": kind}
        if kind in ("finding", "warning"):
            message = str(event.get("message"))
            about = re.search(r"\b[Cc]all (\d+)", message)
            call = about and int(about[1])
            return mark | {"code": event.get("code"), "words": message, "about": call}
        if kind == "verdict":
            mark |= {key: event.get(key) for key in ("ok", "error", "problems")}
        colour = _MARK_COLOURS.get(kind, "blue") if event.get("ok", True) else "red"
        return mark | {"words": words.event(event, limits.EFFECT_BYTES), "colour": colour}

    def _change(self, change: Change) -> Json:
        shown = self._message(change.message) | {"mark": change.mark, "whose": change.whose}
        if change.was:
            old, new = difference(change.was, change.message)
            shown |= {"was": self.texts.number(old), "text": self.texts.number(new)}
        return shown

    def _message(self, message: Message) -> Json:
        files = [file for file in message.attachments if isinstance(file, Attachment)]
        return {
            "role": message.role,
            "text": self.texts.number(content_of(message)),
            "ids": [
                *filter(None, [message.tool_call_id]),
                *(call.id for call in message.tool_calls),
            ],
            "isError": message.is_error,
            "images": [self.texts.number(file.image_url) for file in files if file.image_url],
        }


def _badges(turn: Turn) -> list[tuple[str, str]]:
    """Each with its colour. The page adds those of its problems, warnings and findings."""
    badges = []
    for change in turn.changes:
        if change.message.role == "system" and change.mark in _COLOURS:
            badges.append((f"system prompt {change.mark}", _COLOURS[change.mark]))
    marks: Counter[str] = Counter(
        change.mark for change in turn.changes if change.message.role != "system"
    )
    badges += [
        (f"{marks[mark]} {mark}", colour) for mark, colour in _COLOURS.items() if marks[mark]
    ]
    if turn.drops_answer:
        badges.append(("answer dropped", "red"))
    if turn.reordered:
        badges.append(("reordered", "amber"))
    badges += [(f"tools {how}", "amber") for how in turn.tool_changes]
    if turn.follows is not None and turn.parameters:
        badges.append((f"{count(len(turn.parameters), 'parameter')} changed", "amber"))
    if any(made.times > 1 for made in turn.made_calls):
        badges.append(("repeated call", "amber"))
    if any(made.result and made.result.is_error for made in turn.made_calls):
        badges.append(("tool error", "amber"))
    if turn.fails and turn.is_delivered and not turn.line.problems:
        badges.append((_failure(turn), "red"))
    elif turn.waits:
        badges.append(("held" if turn.step.hang is None else f"hang {turn.step.hang:g} s", "amber"))
    if turn.ending and turn.ending.get("how") != "answered":
        badges.append((words.ENDINGS.get(turn.ending.get("how", ""), "ended"), "amber"))
    return badges


def _failure(turn: Turn) -> str:
    return words.manner(turn.step) or f"status {turn.status}"


def _outcome(turn: Turn, ended: str) -> str:
    """What the run ended with, if this was its last call."""
    if turn.line.problems:
        return turn.line.problems[0]["code"]
    if not turn.is_delivered:
        return ended if turn.ending else "waiting"
    if turn.fails:
        return _failure(turn)
    return f"tool {turn.made_calls[0].name}" if turn.made_calls else "reply"
