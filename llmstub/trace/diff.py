"""What changed between two calls, in terms of messages rather than bytes."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any

from llmstub.core import jsontext, search
from llmstub.core.conversation import Conversation, Message, full_name
from llmstub.core.errors import UsageError
from llmstub.core.text import count, one_line, quote
from llmstub.dialects import spoken_by
from llmstub.log.entry import LogEntry
from llmstub.trace.cache import first_spoiler
from llmstub.trace.tool_options import tool_options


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
    tools = _tool_changes(old, new)
    diff = Diff(
        a.call,
        b.call,
        partial=(old.partial or new.partial) and not same_base,
        tools=tools,
        _find_spoiler=lambda: first_spoiler(a, b, tools),
    )
    (old_system, before), (new_system, after) = split_system(old), split_system(new)
    if new.previous_id and new_system == new.instructions and old.instructions is not None:
        # The provider holds a system message that was part of the input.
        old_system = old.instructions
    if old_system != new_system:
        diff.system = old_system, new_system
    first, second = parameters_of(a), parameters_of(b)
    diff.parameters = {
        key: (first.get(key), second.get(key))
        for key in first | second
        if not search.same_json(first.get(key), second.get(key))
    }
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


@lru_cache(maxsize=4096)
def canonical(arguments: str) -> str:
    value = jsontext.loads_or(arguments, search.MISSING)
    return arguments if value is search.MISSING else json.dumps(value, sort_keys=True)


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


def _tool_changes(old: Conversation, new: Conversation) -> dict[str, list[str]]:
    before = {full_name(tool.namespace, tool.name): tool for tool in old.tools}
    after = {full_name(tool.namespace, tool.name): tool for tool in new.tools}
    changes = {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
    }
    kept = [name for name in after if name in before]
    if kept != [name for name in before if name in after]:
        changes["reordered"] = kept
    return {key: names for key, names in changes.items() if names}


def parameters_of(request: LogEntry) -> dict[str, Any]:
    others = spoken_by(request.path, "", {}).parameters_in(request.body)
    options = tool_options(request)
    return {
        **others,
        "model": _conversation(request).model,
        **({"tool options": options} if options else {}),
    }
