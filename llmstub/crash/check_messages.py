"""Whether a call lost or repeats the user's parts or a tool's results. An added part is fine."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from llmstub.core.kinds import Finding
from llmstub.core.text import quote
from llmstub.crash.comparison import Comparison
from llmstub.crash.oracle import Oracle
from llmstub.crash.recording import RecordedCall
from llmstub.crash.sent import Result, Sent
from llmstub.crash.texts import difference, is_refreshed, words
from llmstub.engine.echoes import squeezed

_NAMES = {"user": "user's text", "assistant": "assistant's text"}
_CONTEXT_TAG = re.compile(r"\s*<[\w-]*(context|environment|reminder)", re.IGNORECASE)


def losses(comparison: Comparison) -> Iterator[Finding]:
    call, earlier = comparison.call, comparison.earlier
    if later := _further_on(comparison):
        if comparison.oracle.caller_of(comparison.twin) and not call.after:
            message = f"starts a sub-agent anew that had come as far as call {later.number}."
            yield comparison.finding("work_repeated", message)
        else:
            where = f"to just after step {call.after}" if call.after else "to the start"
            message = f"goes back {where}, though call {later.number} had carried later answers."
            yield comparison.finding("messages_lost", message)
        return
    if earlier and earlier.twin:
        for role in _NAMES:
            for text in _kept_texts(comparison, earlier, earlier.twin, role):
                yield from _find_text(
                    comparison, role, text, earlier.sent, f"call {earlier.number}"
                )
        for result in _kept_results(earlier.sent, earlier.twin.sent, comparison.twin.sent):
            yield from _find_result(comparison, result, earlier.number)
    elif not call.after:
        for text in comparison.twin.sent.texts("user"):
            if any(is_refreshed(text, other) for other in comparison.again.sent.texts("user")):
                yield from _find_text(
                    comparison, "user", text, comparison.twin.sent, "the unharmed run"
                )


def _further_on(comparison: Comparison) -> RecordedCall | None:
    """A call before the harm that had carried the answer which is now asked for again."""
    if not comparison.twin.gives_answer or comparison.call.after > (comparison.twin.position or 0):
        return None
    if _may_be_a_slower_double(comparison):
        return None
    for earlier in reversed(comparison.before_harm):
        if earlier.twin and comparison.twin in list(comparison.oracle.lineage(earlier.twin))[1:]:
            return earlier
    return None


def _may_be_a_slower_double(comparison: Comparison) -> bool:
    """Whether several conversations ask the same here, and one of them has yet to get past it."""
    twin = comparison.twin
    alike = [
        step
        for step in comparison.oracle.steps
        if (step.agent, step.position) == (twin.agent, twin.position)
        and step.sent.prompt_words == twin.sent.prompt_words
    ]
    next_place = twin.agent, (twin.position or 0) + 1
    past_it = {
        call.twin for call in comparison.before_harm if (call.agent, call.after) == next_place
    }
    answered_since = [
        call
        for call in comparison.run.steps
        if call.twin in alike
        and call.is_after_harm
        and call.was_delivered
        and call.number < comparison.call.number
    ]
    return len(alike) > max(1, len(past_it) + len(answered_since))


def _kept_texts(
    comparison: Comparison, earlier: RecordedCall, its_twin: RecordedCall, role: str
) -> Iterator[str]:
    """The parts of an earlier call that the unharmed run still sends at this place."""
    ours, theirs = earlier.sent.texts(role), its_twin.sent.texts(role)
    kept = set(comparison.twin.sent.texts(role))
    answers = [step.answer.text or "" for step in comparison.run.steps]
    for index, text in enumerate(ours):
        if role == "assistant" and any(squeezed(text) in squeezed(answer) for answer in answers):
            continue  # The script's own answers are checked as answers.
        if text in theirs:
            counterpart = text
        elif len(ours) == len(theirs) and is_refreshed(theirs[index], text):
            counterpart = theirs[index]
        else:
            continue  # It is different in every run.
        if counterpart in kept:
            yield text


def _find_text(
    comparison: Comparison, role: str, text: str, source: Sent, sender: str
) -> Iterator[Finding]:
    parts = comparison.call.sent.texts(role)
    if squeezed(text) in squeezed("".join(parts)):
        return
    known = set(source.texts(role))
    refreshed = [part for part in parts if part not in known and is_refreshed(text, part)]
    if not refreshed and (not comparison.has_slid or comparison.is_pinned(role, text)):
        message = f"lacks the {_NAMES[role]} {quote(text, 160)}, which {sender} sent."
        yield comparison.finding("messages_lost", message)
    elif refreshed and text in comparison.again.sent.texts(role):
        message = f"has changed the {_NAMES[role]} that {sender} sent: "
        yield comparison.finding("messages_changed", f"{message}{difference(text, refreshed[0])}.")


def _kept_results(earlier: Sent, its_twin: Sent, twin: Sent) -> Iterator[Result]:
    """The results of an earlier call that the unharmed run still sends, unchanged, here."""
    before = Counter((result.slot, result.text) for result in its_twin.results)
    now = Counter((result.slot, result.text) for result in twin.results)
    changed = {slot for slot, _ in before - now}
    kept = {slot for slot, _ in before} - changed
    return (result for result in earlier.results if result.slot in kept)


def _find_result(comparison: Comparison, result: Result, sender: int) -> Iterator[Finding]:
    found = [
        other.text
        for other in comparison.call.sent.results
        if other.call_id == result.call_id or other.slot == result.slot
    ]
    if any(squeezed(result.text) in squeezed(text) for text in found):
        return
    # A tool that was run again gives what differs from run to run, such as its time, anew.
    is_noisy = all(other.text != result.text for other in comparison.again.sent.results)
    if is_noisy and any(words(text) == words(result.text) for text in found):
        return
    if comparison.has_added and not _stand_ins(comparison.oracle).isdisjoint(found):
        return  # What the agent added has made the result old sooner.
    what = f"the result of {result.tool} that call {sender} sent"
    if found:
        message = f"has changed {what}: {difference(result.text, found[-1])}."
        yield comparison.finding("messages_lost", message)
    elif not comparison.has_slid:
        yield comparison.finding("messages_lost", f"lacks {what}, {quote(result.text, 160)}.")


def _stand_ins(oracle: Oracle) -> set[str]:
    """The texts that the unharmed run puts in the place of old results, to save tokens."""
    texts = set()
    for step in oracle.steps:
        sent = {(result.slot, result.text) for result in step.sent.results}
        for follower in oracle.followers(step):
            now = {(result.slot, result.text) for result in follower.sent.results}
            changed = {slot for slot, _ in sent - now}
            texts |= {text for slot, text in now - sent if slot in changed}
    return texts


def duplicates(comparison: Comparison) -> Iterator[Finding]:
    ours, theirs = comparison.call.sent, comparison.twin.sent
    if (repeated := _repeated_results(ours)) and not _repeated_results(theirs):
        message = f"has two results for one call of {repeated.tool}: {quote(repeated.text, 160)}."
        yield comparison.finding("messages_duplicated", message)
    # A block of context may well come again, but what ends the user's text is the task.
    endings = {
        shape for step in comparison.lineage for shape in _without_context(comparison, step)[-1:]
    }
    counts, unharmed = _count_user_parts(ours), _count_user_parts(theirs)
    for text in ours.texts("user"):
        for shape in (_shape(text), _half(_shape(text))):
            if shape in endings and counts[shape] > max(1, unharmed[shape]):
                message = f"has the user's text {quote(text, 160)} {counts[shape]} times."
                yield comparison.finding("messages_duplicated", message)


def _without_context(comparison: Comparison, step: RecordedCall) -> list[str]:
    """The shapes of an unharmed call's user parts, less those that are plainly not the task."""
    oracle = comparison.oracle
    moving: set[str] = set()
    for earlier in oracle.steps:
        for later in oracle.followers(earlier):
            if later.after > earlier.after:
                moving |= _moving_parts(earlier.sent, later.sent)
    untagged = [text for text in step.sent.texts("user") if not _CONTEXT_TAG.match(text)]
    shapes = [shape for shape in map(_shape, untagged) if shape not in moving]
    return shapes or list(map(_shape, step.sent.texts("user")))


def _moving_parts(earlier: Sent, later: Sent) -> set[str]:
    """The user parts that are put after the latest answer for each request, and never kept."""
    counts = _count_user_parts(later)
    closing = _closing_parts(earlier) & _closing_parts(later)
    return {shape for shape in closing if counts[shape] == 1}


def _closing_parts(sent: Sent) -> set[str]:
    closing = takewhile(lambda message: message.role != "assistant", reversed(sent.messages))
    return set(map(_shape, replace(sent, messages=list(closing)).texts("user")))


def _repeated_results(sent: Sent) -> Result | None:
    made = Counter(call.id for call in sent.calls)
    answered = Counter(result.call_id for result in sent.results)
    for result in reversed(sent.results):
        if result.call_id and answered[result.call_id] > max(1, made[result.call_id]):
            return result
    return None


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", squeezed(text))


def _half(shape: str) -> str:
    """One half of a text that is the same twice over, or else nothing."""
    half = shape[: len(shape) // 2]
    return half if half + half == shape else ""


def _count_user_parts(sent: Sent) -> Counter[str]:
    counts: Counter[str] = Counter()
    for shape in map(_shape, sent.texts("user")):
        counts[shape] += 1
        if _half(shape):
            counts[_half(shape)] += 2
    return counts
