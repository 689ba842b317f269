"""A log as a trace: for each call only what is new in it, and what the stub answered.

Every text is stored once and referred to by number, so a trace grows with the conversation and not
with the square of it.
"""

from typing import Any

from llmstub.core import jsontext
from llmstub.core.conversation import Message
from llmstub.core.text import shorten
from llmstub.report import words
from llmstub.script.resolved import logged_step
from llmstub.sink.diff import Diff, Threads, canonical, compare
from llmstub.sink.entry import LogEntry

Turn = dict[str, Any]


class Trace:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.turns: list[Turn] = []
        self._numbers: dict[str, int] = {}
        self._threads = Threads()
        self._by_call: dict[int, Turn] = {}
        self._tools: dict[str, dict[str, Any]] = {}
        """By the id that the agent sent back, the tool calls that the stub made."""

    def add(self, request: LogEntry) -> Turn:
        resolved, conversation = logged_step(request.step), request.conversation
        step, answer = resolved.step, resolved.answer
        messages = conversation.messages if conversation else []
        turn: Turn = {
            **{key: getattr(request, key) for key in ("call", "at", "time", "path", "usage")},
            "status": None if request.status == 200 else request.status,
            "model": conversation.model if conversation else None,
            "agent": request.agent,
            "side": not request.is_turn,
            "problems": request.problems,
            "warnings": request.warnings,
            "manner": words.manner(step) or (conversation and conversation.errand) or "",
            "waits": bool(step.hang or step.hold),
            "reasoning": self._text(answer.reasoning or ""),
            "text": self._text(answer.text or ""),
            "tools": [self._called(messages, call.name, call.arguments) for call in answer.calls],
            "notes": [],
        }
        if request.is_turn and (before := self._threads.add(request)):
            self._add_changes(turn, before, request, compare(before, request))
        else:
            turn["messages"] = [self._message(message, "added") for message in messages]
        if request.conversation is None:
            sent = jsontext.dumps(request.body) if request.raw is None else request.raw
            turn["messages"] = [self._message(Message("body", shorten(sent, 100_000)), "added")]
        self.turns.append(turn)
        self._by_call[request.call] = turn
        return turn

    def _text(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self.texts)
            self.texts.append(text)
        return self._numbers[text]

    def _called(self, messages: list[Message], name: str, arguments: str) -> dict[str, Any]:
        meant = canonical(arguments)
        calls = (call for message in messages for call in message.tool_calls)
        times = 1 + sum(call.name == name and canonical(call.arguments) == meant for call in calls)
        return {"name": name, "args": self._text(arguments), "times": times}

    def _message(self, message: Message, mark: str) -> dict[str, Any]:
        text = "\n".join(filter(None, (message.text, *(f"[{a}]" for a in message.attachments))))
        shown: dict[str, Any] = {"role": message.role, "mark": mark, "text": self._text(text)}
        if message.tool_calls:
            calls = message.tool_calls
            shown["tools"] = [{"name": c.name, "args": self._text(c.arguments)} for c in calls]
        if tool := self._tools.get(message.tool_call_id or ""):
            shown["tool"] = tool["name"]
            if mark == "added" and "result" not in tool:
                tool["result"], shown["attached"] = shown["text"], True
        return shown

    def _add_changes(self, turn: Turn, before: LogEntry, request: LogEntry, diff: Diff) -> None:
        answered, added = self._by_call[before.call], diff.added
        assert request.conversation is not None
        calls = request.conversation.open_calls or ()
        if added and self._is_echo(added[0], answered):
            calls, added = added[0].tool_calls, added[1:]
        self._tools |= {call.id: tool for call, tool in zip(calls, answered["tools"], strict=False)}
        changed = list(diff.changed)
        if diff.system:
            changed.insert(
                0, (Message("system", diff.system[0]), Message("system", diff.system[1]))
            )
        turn["messages"] = [
            *(self._message(message, "lost") for message in diff.lost),
            *(self._message(b, "changed") | {"was": self._text(a.text)} for a, b in changed),
            *(self._message(message, "added") for message in added),
            *(self._message(message, "duplicated") for message in diff.duplicated),
        ]
        turn["diff"] = {
            "from": before.call,
            "kept": len(diff.kept),
            "added": len(diff.added),
            "lost": len(diff.lost),
            "changed": len(diff.changed),
            "duplicated": len(diff.duplicated),
        }
        turn["notes"] = notes(diff)

    def _is_echo(self, message: Message, answered: Turn) -> bool:
        """The stub's last answer, sent back as it was. It has been shown already."""
        ours = [(tool["name"], canonical(self.texts[tool["args"]])) for tool in answered["tools"]]
        theirs = [(call.name, canonical(call.arguments)) for call in message.tool_calls]
        same_text = message.text.strip() == self.texts[answered["text"]].strip()
        return message.role == "assistant" and same_text and ours == theirs


def notes(diff: Diff) -> list[str]:
    """What changed beside the messages."""

    def value(given: Any) -> str:
        return "unset" if given is None else shorten(jsontext.dumps(given), 100)

    said = [f"tools {how}: {', '.join(names)}" for how, names in diff.tools.items()]
    said += [f"{key}: {value(old)} → {value(new)}" for key, (old, new) in diff.parameters.items()]
    if diff.reordered:
        said.append("the kept messages are in another order")
    if diff.partial:
        said.append("the history is left with the provider, so only this call's own input is seen")
    return said
