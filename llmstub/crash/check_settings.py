"""Whether a call has the system prompt, tools and parameters that it has unharmed."""

import re
from collections.abc import Iterator

from llmstub.core import jsontext
from llmstub.core.kinds import Finding
from llmstub.core.text import quote, shorten
from llmstub.crash.comparison import Comparison
from llmstub.crash.texts import difference, is_refreshed, words
from llmstub.engine.echoes import squeezed


def check(comparison: Comparison) -> Iterator[Finding]:
    yield from _system_prompt(comparison)
    yield from _tools(comparison)
    yield from _parameters(comparison)


def _system_prompt(comparison: Comparison) -> Iterator[Finding]:
    ours, theirs = comparison.call.sent.texts("system"), comparison.twin.sent.texts("system")
    again = comparison.again.sent.texts("system")
    new = [part for part in ours if part not in theirs]
    # A resumed agent may skip a summary that the unharmed run has in a system message.
    first = comparison.lineage[-1].sent.texts("system")
    expected = theirs if comparison.call.after == comparison.twin.after else first
    for text in expected:
        is_noise = not any(is_refreshed(text, other) for other in again)
        if is_noise or squeezed(text) in squeezed("".join(ours)):
            continue
        refreshed = next((part for part in new if is_refreshed(text, part)), None)
        if refreshed and text in again and words(text) != words(refreshed):
            message = f"has changed the system prompt: {difference(text, refreshed)}."
            yield comparison.finding("messages_changed", message)
        elif new and not refreshed:
            message = f"has another system prompt: {difference(text, new[0])}."
            yield comparison.finding("settings_changed", message)
        elif not refreshed:
            yield comparison.finding(
                "messages_lost", f"lacks the system prompt {quote(text, 160)}."
            )


def _tools(comparison: Comparison) -> Iterator[Finding]:
    ours = comparison.call.sent.tools
    theirs, again = comparison.twin.sent.tools, comparison.again.sent.tools
    gone = [name for name in theirs if name in again and name not in ours]
    added = [name for name in ours if name not in theirs and name not in again]
    for verb, names in (("no longer offers", gone), ("now also offers", added)):
        if names:
            yield comparison.finding("settings_changed", f"{verb} {shorten(', '.join(names))}.")
    for call in comparison.call.answer.calls:
        if call.name in gone:
            yield comparison.finding("tool_not_offered", f"no longer offers {call.name}.")
    for name, definition in theirs.items():
        if again.get(name) == definition != ours.get(name, definition):
            message = f"has changed the tool {name}: {difference(definition, ours[name])}."
            # A list in it, such as of skills, may be in the order in which threads happened to end.
            is_shuffled = _sorted_words(definition) == _sorted_words(ours[name])
            code = "messages_changed" if is_shuffled else "settings_changed"
            yield comparison.finding(code, message)


def _sorted_words(text: str) -> list[str]:
    return sorted(re.findall(r"\w+", text))


def _parameters(comparison: Comparison) -> Iterator[Finding]:
    ours, theirs = comparison.call.sent.parameters, comparison.twin.sent.parameters
    oracle = comparison.oracle
    for path in theirs | ours:
        old, new = theirs.get(path), ours.get(path)
        if old == new:
            continue
        pairs = [
            (step.sent.parameters, oracle.again(step).sent.parameters) for step in oracle.steps
        ]
        if any(first.get(path) != second.get(path) for first, second in pairs):
            continue  # It differs between the unharmed runs.
        values = {step.sent.parameters.get(path) for step in comparison.lineage}
        if len(values) > 1 and all(type(value) in (int, float) for value in (*values, new)):
            continue  # It is worked out for each call, as a budget of tokens is.
        if isinstance(old, str) and isinstance(new, str):
            shown = difference(old, new)
        else:
            shown = f"it was {_shown(old)} and is now {_shown(new)}"
        yield comparison.finding("settings_changed", f"has changed {shorten(path)}: {shown}.")


def _shown(value: object) -> str:
    return "unset" if value is None else shorten(jsontext.dumps(value), 100)
