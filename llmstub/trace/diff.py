"""What changed between two calls: in their messages, their tools and their parameters."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

from llmstub.core import jsontext, search
from llmstub.core.conversation import Conversation, Message, Tool, full_name
from llmstub.core.errors import UsageError
from llmstub.core.text import count, one_line, quote, shared_start, shorten
from llmstub.dialects import spoken_by
from llmstub.engine.echoes import canonical
from llmstub.log.entry import LogEntry


@dataclass
class Diff:
    """From call ``a`` to call ``b``. The system prompt is told apart from the other messages."""

    a: int
    b: int
    kept: list[Message] = field(default_factory=list)
    added: list[Message] = field(default_factory=list)
    lost: list[Message] = field(default_factory=list)
    changed: list[tuple[Message, Message]] = field(default_factory=list)
    duplicated: list[Message] = field(default_factory=list)
    """User messages and tool results that ``b`` repeats and ``a`` did not."""
    reordered: bool = False
    is_prefix: bool = False
    """Whether ``b`` begins with all of ``a``'s messages."""
    partial: bool = False
    """A call refers to a history that it does not hold, so what was lost cannot be told."""
    system: tuple[str, str] | None = None
    tools: dict[str, list[str]] = field(default_factory=dict)
    """Names under ``added``, ``removed``, ``changed`` and ``reordered``."""
    parameters: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    _find_spoiler: Callable[[], str | None] = field(default=lambda: None, repr=False, compare=False)

    def expect_cacheable(self) -> None:
        """Raise AssertionError at the first difference that would spoil a prompt cache."""
        if spoiler := self._find_spoiler():
            raise AssertionError(
                f"Call {self.b} cannot use all that call {self.a} cached: {spoiler}."
            )

    def expect_prefix(self) -> None:
        """Raise AssertionError unless ``b`` begins with all of ``a``'s messages."""
        if self.partial:
            raise AssertionError(
                f"Cannot tell whether call {self.b} begins with call {self.a}'s messages: "
                "they leave the history with the provider."
            )
        if not self.is_prefix:
            raise AssertionError(
                f"Call {self.b} does not begin with call {self.a}'s messages: "
                f"{_losses(self) or 'they are all there, but not first and in order'}."
            )

    def expect_no_duplicates(self) -> None:
        """Raise AssertionError if ``b`` repeats a user message or tool result anew."""
        if self.duplicated:
            raise AssertionError(f"Call {self.b} repeats {_listed(self.duplicated)}.")


def _losses(diff: Diff) -> str:
    changed = [old for old, _ in diff.changed]
    groups = (("lost", diff.lost), ("changed", changed))
    return " and ".join(f"it {verb} {_listed(messages)}" for verb, messages in groups if messages)


def as_json(diff: Diff) -> dict[str, Any]:
    def pair(values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(("before", "after"), values, strict=True))

    return {
        "a": diff.a,
        "b": diff.b,
        "kept": len(diff.kept),
        "added": list(map(_message_json, diff.added)),
        "lost": list(map(_message_json, diff.lost)),
        "duplicated": list(map(_message_json, diff.duplicated)),
        "changed": [pair(map(_message_json, messages)) for messages in diff.changed],
        "reordered": diff.reordered,
        "is_prefix": diff.is_prefix,
        "partial": diff.partial,
        "system": diff.system and pair(diff.system),
        "tools": diff.tools,
        "parameters": {key: pair(values) for key, values in diff.parameters.items()},
    }


def _message_json(message: Message) -> dict[str, Any]:
    calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls]
    return {
        "role": message.role,
        "text": message.text,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
    }


def _listed(messages: Sequence[Message]) -> str:
    def one(message: Message) -> str:
        calls = ", ".join(call.name for call in message.tool_calls)
        shown = quote(message.text, 80) if message.text or not calls else one_line(calls)
        return f"{message.role}: {shown}"

    more = ", ..." if len(messages) > 3 else ""
    return f"{count(len(messages), 'message')} ({', '.join(map(one, messages[:3]))}{more})"


def compare(a: LogEntry, b: LogEntry) -> Diff:
    old, new = _conversation(a), _conversation(b)
    # Two calls that go on from the same response can be compared by their own input.
    same_base = old.earlier_turns and old.ids[:1] == new.ids[:1] and new.partial
    tools = tool_changes(old.tools, new.tools)
    diff = Diff(
        a.call,
        b.call,
        partial=(old.partial or new.partial) and not same_base,
        tools=tools,
        _find_spoiler=lambda: _first_spoiler(a, b, tools),
    )
    (old_system, before), (new_system, after) = split_system(old), split_system(new)
    if new.previous_id and new_system == new.instructions and old.instructions is not None:
        # The provider holds a system message that was part of the input.
        old_system = old.instructions
    if old_system != new_system:
        diff.system = old_system, new_system
    diff.parameters = changed_values(parameters_of(a), parameters_of(b))
    if diff.partial and new.partial:
        held = before if new.earlier_turns > old.turn else []
        _align(held, held + after, diff)
        diff.kept = []
    else:
        _align(before, after, diff)
    diff.is_prefix &= not diff.partial
    return diff


def _conversation(request: LogEntry) -> Conversation:
    if request.conversation is None:
        raise UsageError(f"Call {request.call} ({request.path}) holds no conversation.")
    return request.conversation


def split_system(conversation: Conversation) -> tuple[str, list[Message]]:
    system = list(takewhile(lambda message: message.role == "system", conversation.messages))
    return "\n".join(message.text for message in system), conversation.messages[len(system) :]


def message_key(message: Message) -> Hashable:
    """What a message means. Reasoning is left out: clients drop it from a history as they like."""
    calls = [(c.id, c.namespace, c.name, canonical(c.arguments)) for c in message.tool_calls]
    return message.role, message.text, message.tool_call_id, *calls, *message.attachments


# Messages


def content_of(message: Message, with_ids: bool = False) -> str:
    """All of a message as text."""
    lines = [message.text]
    for call in message.tool_calls:
        lines.append(f"{call.name} {call.arguments}" + (f" ({call.id})" if with_ids else ""))
    lines += [f"[{attachment}]" for attachment in message.attachments]
    return "\n".join(filter(None, lines))


def difference(old: Message, new: Message) -> tuple[str, str]:
    """Both as text. Ids are shown only if nothing else differs."""
    with_ids = content_of(old) == content_of(new)
    return content_of(old, with_ids), content_of(new, with_ids)


def _align(before: list[Message], after: list[Message], diff: Diff) -> None:
    old, new = list(map(message_key, before)), list(map(message_key, after))
    diff.is_prefix = new[: len(old)] == old
    if diff.is_prefix:
        diff.kept = after[: len(old)]
        rest = list(range(len(old), len(new)))
    else:
        rest = _match_up(before, after, old, new, diff)
    unmatched = set(rest)
    seen = Counter(_identity(m, new[at]) for at, m in enumerate(after) if at not in unmatched)
    for at in rest:
        identity = _identity(after[at], new[at])
        repeated = seen[identity] and after[at].role in ("user", "tool")
        (diff.duplicated if repeated else diff.added).append(after[at])
        seen[identity] += 1


def _identity(message: Message, key: Hashable) -> Hashable:
    """A second result for one call is a repeat, whatever it says."""
    return message.tool_call_id or key


def _match_up(
    before: list[Message],
    after: list[Message],
    old: list[Hashable],
    new: list[Hashable],
    diff: Diff,
) -> list[int]:
    """Fills in kept, lost and changed, and returns the places in ``after`` that are left."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for at, key in enumerate(new):
        places[key].append(at)
    partner = [places[key].popleft() if places[key] else None for key in old]
    kept = [at for at in partner if at is not None]
    diff.kept = [after[at] for at in kept]
    diff.reordered = any(x > y for x, y in pairwise(kept))
    # A message was changed if one like it now follows the same kept message.
    taken, known, anchor = set(kept), set(old), -1
    places.clear()
    for at, message in enumerate(after):
        if at in taken:
            anchor = at
        elif new[at] not in known:
            places[_slot(message, anchor)].append(at)
    anchor = -1
    for message, found in zip(before, partner, strict=True):
        if found is not None:
            anchor = found
        elif similar := places[_slot(message, anchor)]:
            taken.add(similar[0])
            diff.changed.append((message, after[similar.popleft()]))
        else:
            diff.lost.append(message)
    return [at for at in range(len(after)) if at not in taken]


def _slot(message: Message, anchor: int) -> Hashable:
    return message.role, message.tool_call_id or anchor


# Tools and parameters


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    return {full_name(tool.namespace, tool.name): tool for tool in tools}


def tool_changes(old: Iterable[Tool], new: Iterable[Tool]) -> dict[str, list[str]]:
    before, after = by_name(old), by_name(new)
    changes = {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
    }
    kept = [name for name in after if name in before]
    if kept != [name for name in before if name in after]:
        changes["reordered"] = kept
    return {key: names for key, names in changes.items() if names}


def changed_values(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (old.get(key), new.get(key)) for key in old | new}
    return {key: pair for key, pair in pairs.items() if not search.same_json(*pair)}


def parameters_of(request: LogEntry) -> dict[str, Any]:
    others = spoken_by(request.path, "", {}).parameters_in(request.body)
    options = _tool_options(request)
    return {
        **others,
        "model": _conversation(request).model,
        **({"tool options": options} if options else {}),
    }


def _tool_options(request: LogEntry) -> list[Any]:
    """What a request says of its tools beside their names, descriptions and schemas."""
    tools = request.conversation.tools if request.conversation else ()
    schemas = {id(tool.schema) for tool in tools if tool.schema is not None}
    texts = {"function", "custom", *(text for t in tools for text in (t.name, t.description))}
    strict = {tool.name for tool in tools if tool.strict}

    def is_told(key: str, value: Any, name: Any) -> bool:
        if key == "strict":
            return not value or (isinstance(name, str) and name in strict)
        if key in ("name", "type", "description") and isinstance(value, str):
            return value in texts or key == "name"
        return value is None or id(value) in schemas

    def rest_of(value: Any) -> Any:
        """None stands for a value of which nothing is left."""
        if isinstance(value, list) and value:
            return [rest for rest in map(rest_of, value) if rest is not None] or None
        if not (isinstance(value, dict) and value):
            return value
        name = value.get("name")
        untold = {key: rest_of(item) for key, item in value.items() if not is_told(key, item, name)}
        rest = {key: item for key, item in untold.items() if item is not None}
        return (rest if name is None else {"name": name, **rest}) if rest else None

    return rest_of(spoken_by(request.path, "", {}).tools_in(request.body)) or []


# Whether a provider's prompt cache, filled by one call, can serve the next


def _first_spoiler(a: LogEntry, b: LogEntry, changed_tools: dict[str, list[str]]) -> str | None:
    """The first difference, in the order in which a provider lays a prompt out."""
    old, new = a.conversation, b.conversation
    assert old and new
    if old.model != new.model:
        return f"the model went from {quote(old.model)} to {quote(new.model)}"
    if _tools(a) != _tools(b):
        changes = [f"{how} ({shorten(', '.join(names))})" for how, names in changed_tools.items()]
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
    return message.role, message.tool_call_id, content_of(message, with_ids=True)


def _change(old: Message, new: Message) -> str:
    if old.role != new.role:
        return f"has given its place to one with the role {new.role}"
    before, after = content_of(old, with_ids=True), content_of(new, with_ids=True)
    start = max(0, shared_start(before, after) - 30)
    return f"went from {quote(before[start : start + 90])} to {quote(after[start : start + 90])}"
