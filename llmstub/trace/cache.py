"""Whether a provider's prompt cache, filled by one call, can serve the next."""

from collections.abc import Hashable
from itertools import takewhile

from llmstub.core import jsontext
from llmstub.core.conversation import Conversation, Message
from llmstub.core.text import one_line, quote, shared_start, shorten
from llmstub.dialects import spoken_by
from llmstub.log.entry import LogEntry


def first_spoiler(a: LogEntry, b: LogEntry, tool_changes: dict[str, list[str]]) -> str | None:
    """The first difference, in the order in which a provider lays a prompt out."""
    old, new = a.conversation, b.conversation
    assert old and new
    if old.model != new.model:
        return f"the model went from {quote(old.model)} to {quote(new.model)}"
    if _tools(a) != _tools(b):
        changes = [f"{how} ({shorten(', '.join(names))})" for how, names in tool_changes.items()]
        return one_line(f"tools were {' and '.join(changes) or 'changed in options or key order'}")
    if new.partial or old.partial:
        return _with_held_history(old, new)
    before = _to_be_kept(old, new)
    if new.messages and new.messages[0].role == "system" and not before:
        return "a system prompt was added"
    for index, message in enumerate(before):
        which = "the system prompt" if message.role == "system" else f"message {index}"
        if index >= len(new.messages):
            return f"{which} is gone"
        if _as_sent(message) != _as_sent(new.messages[index]):
            return f"{which} {_change(message, new.messages[index])}"
    return None


def _to_be_kept(old: Conversation, new: Conversation) -> list[Message]:
    """Another question, alone or after the same examples, is no edit of the first one."""
    if not new.turn:
        return list(takewhile(lambda message: message.role == "system", old.messages))
    if new.turn != old.turn:
        return old.messages
    before = list(old.messages)
    while before[-1].role == "user":
        before.pop()
    return before


def _with_held_history(old: Conversation, new: Conversation) -> str | None:
    first, second = _resent_system(old), _resent_system(new)
    if first.text != second.text:
        return f"the system prompt {_change(first, second)}"
    starts_anew = not (new.partial or new.turn)
    goes_on = new.earlier_turns > 0 and new.earlier_turns in (old.turn + 1, old.earlier_turns)
    if starts_anew or goes_on:
        return None
    return "the history is left with the provider, where an earlier message may differ"


def _resent_system(conversation: Conversation) -> Message:
    if conversation.instructions is not None:
        return Message("system", conversation.instructions)
    first = (message for message in conversation.messages[:1] if message.role == "system")
    return next(first, Message("system", ""))


def _tools(entry: LogEntry) -> str:
    return jsontext.dumps(spoken_by(entry.path, "", {}).tools_in_prompt(entry.body))


def _as_sent(message: Message) -> Hashable:
    """Unlike in a diff, arguments count as they are spelt, because the model reads them so."""
    return message.role, message.tool_call_id, _spelt(message)


def _spelt(message: Message) -> str:
    calls = [f"{call.name} {call.arguments} ({call.id})" for call in message.tool_calls]
    return "\n".join([message.text, *calls, *message.attachments])


def _change(old: Message, new: Message) -> str:
    if old.role != new.role:
        return f"has given its place to one with the role {new.role}"
    before, after = _spelt(old), _spelt(new)
    start = max(0, shared_start(before, after) - 30)
    return f"went from {quote(before[start : start + 90])} to {quote(after[start : start + 90])}"
