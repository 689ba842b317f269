"""Judging a run by the unharmed ones. It is a pure function of their logs.

Each call after a harm is compared with three others: its twin in the first unharmed run, which
shows what belongs there; the same call of the second, which shows what is noise; and the last call
before the harm, which shows what this run had.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from llmstub.core import jsontext, kinds
from llmstub.core.answer import is_made_from
from llmstub.core.conversation import Tool, ToolCall, as_kind
from llmstub.core.kinds import Finding
from llmstub.core.text import count, quote, shorten
from llmstub.crash import clocks
from llmstub.crash.context import without_context, without_tagged_context
from llmstub.crash.findings import finding
from llmstub.crash.habits import Habits, count_shapes, half, sentences, shape
from llmstub.crash.placing import Place
from llmstub.crash.run import Call, Run, RunEffect
from llmstub.engine.echoes import canonical, squeezed
from llmstub.log.effects import miscounted
from llmstub.log.state import Event
from llmstub.trace.diff import changed_values, tool_changes
from llmstub.trace.parts import Loss, Part, closest, contrast, is_refreshed, stands_in, words

_MAY_BE_UNFINISHED = "A turn may be unfinished here, which --verify sees by LLMSTUB_UNFINISHED=1."


def judge(habits: Habits, run: Run) -> Iterator[Finding]:
    """Findings and warnings, which their codes tell apart."""
    if not any(event["reached"] for event in run.events_of("outcome")):
        yield finding("point_not_reached", "The first run never came to this point.")
    forgone = habits.effects.forgone(run, lambda effect: effect.arrival.counts_for)
    yield from failures(run, forgone)
    for found in warnings_of(run):
        if found["code"] in kinds.PROVIDER_CODES and found["code"] not in habits.refusals:
            yield found
    for call in run.steps:
        if call.placed.life and call.placed.twin is not None:
            yield from _Comparison(habits, call, habits.oracle.places[call.placed.twin]).findings()
    yield from _effects(habits, run)
    yield from unplayed_steps(habits, run)


# What needs no other run to be seen


def failures(run: Run, forgone: Mapping[str, int] = {}) -> Iterator[Finding]:
    """Its processes that failed, and its calls' problems. ``times`` may lack what is forgone."""
    for event in run.events_of("exit"):
        yield from _failed_process(event)
    for event in run.events_of("verify"):
        unfinished = _MAY_BE_UNFINISHED if run.optional else ""
        yield finding("verify_failed", f"--verify {event['how']}. {event['output']} {unfinished}")
    if run.missing or not run.events_of("outcome"):
        yield finding("requests_missing", "The log is incomplete, as it could not be written.")
    for line in run.lines:
        for found in line.problems:
            yield finding(found["code"], f"Call {line.call}: {found['message']}")
    for each in miscounted(run.events):
        if not each.wanted - forgone.get(each.entry, 0) <= each.times <= each.wanted:
            yield each.finding


def warnings_of(run: Run) -> Iterator[Finding]:
    for line in run.lines:
        for found in line.warnings:
            if not found.get("disputed"):
                yield finding(found["code"], f"Call {line.call}: {found['message']}")


def _failed_process(event: Event) -> Iterator[Finding]:
    who, code, timeout, output = (event[key] for key in ("who", "code", "timeout", "output"))
    if code and event.get("may_give_up"):
        yield finding("gave_up", f"{who} exited with code {code}. {output}")
    elif code and not event.get("may_fail"):
        when = " before it was ready" if "ready" in event else ""
        yield finding("exit_failed", f"{who} exited with code {code}{when}. {output}")
    elif timeout is not None and "ready" in event:
        message = f"{who} did not answer at {event['ready']} within {timeout:g} s. {output}"
        yield finding("timed_out", message)
    elif timeout is not None:
        yield finding("timed_out", f"{who} did not end within {timeout:g} s. {output}")


# One call


class _Comparison:
    def __init__(self, habits: Habits, call: Call, place: Place) -> None:
        self._habits = habits
        self._call = call
        self._place = place
        self._twin = place.call
        self._again = habits.again(place)
        self._lineage = {each.call.number: each for each in place.lineage()}
        self._droppable = _droppable(habits, call.run, place)
        before_harm = [c for c in call.run.steps if c.placed.life < call.placed.life]
        self._before_harm = [c for c in before_harm if c.placed.twin not in self._droppable]
        self._led_here = [c for c in before_harm if c.placed.twin in self._lineage]
        binding = [c for c in self._led_here if c.placed.twin not in self._droppable]
        self._earlier = binding[-1] if binding else None

    def findings(self) -> Iterator[Finding]:
        losses = list(self._gone_back()) or list(self._losses())
        yield from losses
        yield from self._duplicates()
        yield from self._arguments()
        yield from self._joined_texts()
        yield from self._answers(any(loss["code"] == "messages_lost" for loss in losses))
        yield from self._system_prompt()
        yield from self._tools()
        yield from self._parameters()
        yield from self._repeated_work()

    def _found(self, code: str, message: str) -> Finding:
        return finding(code, f"Call {self._call.number} {message}")

    # What a resumed agent may lose sooner than an unharmed one

    @cached_property
    def _has_added(self) -> bool:
        """Whether it has added user parts of its own, such as a request to continue."""
        ours, theirs = self._call.parts.texts("user"), self._twin.parts.texts("user")
        is_new = any(not any(is_refreshed(old, text) for old in theirs) for text in ours)
        return is_new or len(ours) > len(theirs)

    @cached_property
    def _has_slid(self) -> bool:
        """Whether it keeps a window of messages, which what it added has moved on sooner."""
        is_full = len(self._call.messages) >= len(self._twin.messages) - 1
        return self._has_added and is_full and self._habits.keeps_a_window

    # The user's parts and the tools' results

    def _gone_back(self) -> Iterator[Finding]:
        """It asks for an answer that a call before the harm had already carried."""
        after, place = self._call.placed.after, self._place
        if not self._twin.gives_answer or after > place.position:
            return
        places = self._habits.oracle.places
        doubles = set(self._habits.doubles_of(place))
        further = [
            call
            for call in self._before_harm
            if call.placed.twin is not None
            and any(each.previous in doubles for each in places[call.placed.twin].lineage())
        ]
        if not further or self._may_be_a_slower_double():
            return
        later = further[-1].number
        since = (call for call in self._call.run.steps if later < call.number <= self._call.number)
        has_begun_anew = any(c.placed.twin in self._lineage and not c.placed.after for c in since)
        if has_begun_anew and self._habits.oracle.caller_of(place):
            message = f"starts a sub-agent anew that had come as far as call {later}."
            yield self._found("work_repeated", message)
        else:
            where = f"to just after step {after}" if after else "to the start"
            message = f"goes back {where}, though call {later} had carried later answers."
            yield self._found("messages_lost", message)

    def _may_be_a_slower_double(self) -> bool:
        """Whether several conversations ask the same here, and one has yet to get past it."""
        doubles = {each.call.number for each in self._habits.doubles_of(self._place)}
        next_place = self._call.placed.agent, self._place.position + 1
        before = [call.placed for call in self._before_harm]
        past_it = {placed.twin for placed in before if (placed.agent, placed.after) == next_place}
        answered_since = sum(
            call.placed.twin in doubles and call.turn.is_answered
            for call in self._call.run.steps
            if call.placed.life == self._call.placed.life and call.number < self._call.number
        )
        return len(doubles) > max(1, len(past_it) + answered_since)

    def _losses(self) -> Iterator[Finding]:
        if self._earlier:
            source, sender = self._earlier, f"call {self._earlier.number}"
            wanted = list(self._still_sent(self._earlier))
        elif not self._call.placed.after:
            source, sender = self._twin, "the unharmed run"
            wanted = list(filter(self._again.parts.has_like, source.parts.of("user")))
        else:
            return
        for loss in self._call.parts.lacking(wanted, source.parts):
            if loss.now is not None and self._is_changed_task(source, loss.part, loss.now):
                shown = contrast(loss.part.text, loss.now)
                message = f"has changed the task that {sender} sent: {shown}."
                yield self._found("messages_lost", message)
            elif loss.part.role == "tool":
                yield from self._lost_result(loss, sender)
            else:
                yield from self._lost_text(loss, sender)

    def _still_sent(self, earlier: Call) -> Iterator[Part]:
        """The parts of an earlier call that the unharmed run still sends, unchanged, here."""
        its_twin = self._lineage[earlier.placed.twin or 0].call.parts
        for role in ("user", "assistant"):
            ours, theirs = earlier.parts.of(role), its_twin.of(role)
            for index, part in enumerate(ours):
                if role == "assistant" and earlier.run.has_answered(part.text):
                    continue  # The script's own answers are checked as answers.
                counterpart = part
                if part not in its_twin:
                    if len(ours) != len(theirs) or not is_refreshed(theirs[index].text, part.text):
                        continue  # It is different in every run.
                    counterpart = theirs[index]
                if counterpart in self._twin.parts:
                    yield part
        results = its_twin.of("tool")
        changed = {part.slot for part in results if part not in self._twin.parts}
        kept = {part.slot for part in results} - changed
        yield from (part for part in earlier.parts.of("tool") if part.slot in kept)

    def _is_changed_task(self, source: Call, part: Part, now: str) -> bool:
        """Whether it is the user's task, and has changed in more than the unharmed runs differ."""
        if part.role != "user":
            return False
        first, second = (
            [part.text]
            if part in call.parts
            else [text for text in call.parts.texts("user") if is_refreshed(part.text, text)]
            for call in (self._twin, self._again)
        )
        if self._habits.tasks(self._place).isdisjoint(map(shape, first)):
            return False
        old, new = without_context(part.text), without_context(now)
        if old == new and second and _is_only_later(self._twin, first[0], self._again, second[0]):
            return not _is_only_later(source, part.text, self._call, now)
        first, second = (list(map(without_context, texts)) for texts in (first, second))
        if old in first and old in second:
            return not stands_in(old, new)
        agreed = _all_words(old) & _all_words(" ".join(first)) & _all_words(" ".join(second))
        return not agreed <= _all_words(new)

    def _lost_text(self, loss: Loss, sender: str) -> Iterator[Finding]:
        part, what = loss.part, f"the {loss.part.role}'s text"
        if loss.now is not None:
            if part in self._again.parts:
                message = f"has changed {what} that {sender} sent: {contrast(part.text, loss.now)}."
                yield self._found("messages_changed", message)
        elif not self._has_slid or self._habits.is_pinned(part, self._place):
            message = f"lacks {what} {quote(part.text, 160)}, which {sender} sent."
            yield self._found("messages_lost", message)

    def _lost_result(self, loss: Loss, sender: str) -> Iterator[Finding]:
        text, what = loss.part.text, f"the result of {loss.part.tool} that {sender} sent"
        if loss.now is None:
            if not self._has_slid:
                yield self._found("messages_lost", f"lacks {what}, {quote(text, 160)}.")
            return
        # A tool that was run again gives what differs from run to run, such as its time, anew.
        usual = map(self._again.run.masked, self._again.parts.texts("tool"))
        is_rerun = words(loss.now) == words(text) and self._call.run.masked(text) not in usual
        is_old_sooner = self._has_added and loss.now in self._habits.stand_ins
        if not (is_rerun or is_old_sooner):
            yield self._found("messages_lost", f"has changed {what}: {contrast(text, loss.now)}.")

    def _duplicates(self) -> Iterator[Finding]:
        repeated = _repeated_result(self._call)
        if repeated and not _repeated_result(self._twin):
            message = (
                f"has two results for one call of {repeated.tool}: {quote(repeated.text, 160)}."
            )
            yield self._found("messages_duplicated", message)
        counts, unharmed = count_shapes(self._call), count_shapes(self._twin)
        tasks = self._habits.tasks(self._place)
        for text in self._call.parts.texts("user"):
            for task in (shape(text), half(shape(text))):
                if counts[task] > max(1, unharmed[task]) and task in tasks:
                    message = f"has the user's text {quote(text, 160)} {counts[task]} times."
                    yield self._found("messages_duplicated", message)

    # llmstub's answers. Pieces of one that broke off do not count.

    def _arguments(self) -> Iterator[Finding]:
        for echo in self._call.tool_calls:
            if canonical(echo.arguments) in self._habits.arguments:
                continue
            for step in self._call.run.steps:
                made = step.turn.answer.calls
                if not (made and is_made_from(echo.id, step.entry.stamp)):
                    continue
                if closest(step.turn.played, echo) == "altered" or self._has_shrunk(echo):
                    scripted = canonical(as_kind(made[0], echo.kind))
                    what = f"the arguments of {echo.name} from call {step.number}"
                    shown = contrast(scripted, canonical(echo.arguments))
                    yield self._found("answer_altered", f"has changed {what}: {shown}.")

    def _has_shrunk(self, echo: ToolCall) -> bool:
        """What was sent back whole before the harm was not broken by it."""
        sent = [c for call in self._before_harm for c in call.tool_calls if c.id == echo.id]
        earlier = canonical(sent[-1].arguments) if sent else ""
        return earlier in self._habits.arguments and len(canonical(echo.arguments)) < len(earlier)

    def _joined_texts(self) -> Iterator[Finding]:
        """The start of an answer followed by all of it, with nothing between."""
        run = self._call.run
        for part in self._call.parts.of("assistant"):
            if part in self._twin.parts or run.has_answered(part.text):
                continue
            for text in sorted({step.turn.answer.text or "" for step in run.steps}):
                start = squeezed(part.text).removesuffix(squeezed(text))
                if squeezed(text).startswith(start):
                    message = (
                        f"joins a broken answer's text to its retry's: {contrast(text, part.text)}."
                    )
                    yield self._found("answer_altered", message)

    def _answers(self, has_lost: bool) -> Iterator[Finding]:
        """With ``has_lost``, an answer that is gone altogether has been reported already."""
        before = [step for step in self._call.run.steps if step.number < self._call.number]
        played = {step.placed.twin: step for step in before if step.turn.is_answered}
        for number, place in self._lineage.items():
            ours = played.get(number)
            if ours is None or place is self._place or number in self._droppable:
                continue
            back = self._call.whole_parts(ours)
            lacking = [part for part in self._twin.whole_parts(place.call) if part not in back]
            if lacking and (self._call.turns_with(ours) or not (has_lost or self._has_slid)):
                yield from (self._lacking_of_answer(part, ours) for part in lacking)

    def _lacking_of_answer(self, part: str, answered: Call) -> Finding:
        answer, earlier = answered.turn.answer, next(reversed(self._led_here), None)
        what = f"the {part} of the answer to call {answered.number}"
        text = {"text": answer.text, "reasoning": answer.reasoning}.get(part) or ""
        for turn in self._call.turns_with(answered):
            if altered := turn.in_place_of(part, text):
                shown = f": {contrast(text, altered)}" if text else ""
                return self._found("answer_altered", f"has changed {what}{shown}.")
        what += f", {quote(text, 160)}" if text else ""
        if earlier and part in earlier.whole_parts(answered):
            message = f"lacks {what}, which call {earlier.number} had sent back."
            return self._found("answer_altered", message)
        return self._found("messages_changed", f"never sends back {what}.")

    def _repeated_work(self) -> Iterator[Finding]:
        calls = self._twin.turn.answer.calls
        for earlier in self._before_harm if calls or not self._place.followers else ():
            if earlier.placed.twin == self._twin.number and earlier.turn.is_answered:
                what = "tool call" if calls else "last answer"
                message = f"asks again for the {what} that call {earlier.number} got whole."
                yield self._found("work_repeated", message)

    # The settings

    def _system_prompt(self) -> Iterator[Finding]:
        ours, again = self._call.parts, self._again.parts
        # A resumed agent may skip a summary that the unharmed run has in a system message.
        *_, first = self._lineage.values()
        source = self._twin if self._call.placed.after == self._twin.placed.after else first.call
        wanted = filter(again.has_like, source.parts.of("system"))
        for part, now in ours.lacking(wanted, self._twin.parts):
            new = [other.text for other in ours.of("system") if other not in self._twin.parts]
            if now is not None and (lost := self._lost_instruction(part)):
                message = f"has a system prompt that lacks {quote(lost, 160)}."
                yield self._found("settings_changed", message)
            elif now is not None:
                if part in again and words(part.text) != words(now):
                    message = f"has changed the system prompt: {contrast(part.text, now)}."
                    yield self._found("messages_changed", message)
            elif new:
                message = f"has another system prompt: {contrast(part.text, new[0])}."
                yield self._found("settings_changed", message)
            else:
                message = f"lacks the system prompt {quote(part.text, 160)}."
                yield self._found("messages_lost", message)

    def _lost_instruction(self, part: Part) -> str | None:
        """A sentence of a system part that both unharmed runs always send, and this call lacks."""
        prompt = "\n".join(self._call.parts.texts("system"))
        always = self._habits.instructions(self._place)
        new = [sentence for sentence in sentences(prompt) if sentence not in always]
        gone = always.difference(sentences(prompt))
        for sentence in filter(gone.__contains__, sentences(part.text)):
            if not _is_listing(sentence, new):
                return sentence
        return None

    def _tools(self) -> Iterator[Finding]:
        ours, theirs, again = self._call.tools, self._twin.tools, self._again.tools
        changes = tool_changes(theirs.values(), ours.values())
        gone = [name for name in changes.get("removed", ()) if name in again]
        added = [name for name in changes.get("added", ()) if name not in again]
        for verb, names in (("no longer offers", gone), ("now also offers", added)):
            if names:
                yield self._found("settings_changed", f"{verb} {shorten(', '.join(names))}.")
        for name in changes.get("changed", ()):
            old, new = _definition(theirs[name]), _definition(ours[name])
            if again.get(name) == theirs[name] and old != new:
                # A list in it, such as of skills, may be in the order in which threads ended.
                is_shuffled = _all_words(old) == _all_words(new)
                code = "messages_changed" if is_shuffled else "settings_changed"
                yield self._found(code, f"has changed the tool {name}: {contrast(old, new)}.")

    def _parameters(self) -> Iterator[Finding]:
        changed = changed_values(self._twin.parameters, self._call.parameters)
        for path, (old, new) in changed.items():
            values = {place.call.parameters.get(path) for place in self._lineage.values()}
            # It may be worked out for each call, as a budget of tokens is.
            is_budget = len(values) > 1 and all(type(v) in (int, float) for v in (*values, new))
            if is_budget or path in self._habits.noisy_parameters:
                continue
            if isinstance(old, str) and isinstance(new, str):
                shown = contrast(old, new)
            else:
                shown = f"it was {jsontext.brief(old)} and is now {jsontext.brief(new)}"
            yield self._found("settings_changed", f"has changed {shorten(path)}: {shown}.")


def _droppable(habits: Habits, run: Run, place: Place) -> set[int | None]:
    """The optional calls, but for those of a turn that the call at this place goes on with."""
    for turn in habits.oracle.user_turns if run.optional else ():
        if place in turn.places[1:]:
            return run.optional - turn.numbers
    return run.optional


def _is_only_later(earlier: Call, old: str, later: Call, new: str) -> bool:
    """Whether two calls' texts differ only in context, and in dates that moved with the clock."""
    old, new = (clocks.without_time_of_day(without_tagged_context(text)) for text in (old, new))
    return clocks.are_alike(old, earlier.run.span, new, later.run.span)


def _is_listing(sentence: str, new: list[str]) -> bool:
    """Whether a sentence that is gone was a value under a label, or an item of a list."""
    label, has_value, _ = sentence.partition(":")
    if has_value and any(other.startswith(f"{label}:") for other in new):
        return True
    if sentence.endswith((".", "!", "?", "。")):
        return False
    is_short = sum(word.isalpha() for word in sentence.split()) < 3
    return is_short or any(is_refreshed(sentence, other) for other in new)


def _repeated_result(call: Call) -> Part | None:
    made = Counter(each.id for each in call.tool_calls)
    answered = Counter(part.call_id for part in call.parts.of("tool"))
    for part in reversed(call.parts.of("tool")):
        if part.call_id and answered[part.call_id] > max(1, made[part.call_id]):
            return part
    return None


def _definition(tool: Tool) -> str:
    return f"{tool.description} {json.dumps(tool.schema, sort_keys=True)}"


def _all_words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


# The effects


def _effects(habits: Habits, run: Run) -> Iterator[Finding]:
    yield from habits.effects.findings(run)
    for message, missing, expected in habits.effects.shortfalls(run):
        if missing > sum(_was_told_otherwise(habits, run, effect) for effect in expected):
            yield finding(
                "effect_missing", f"{message} Yet the model was told what it is told unharmed."
            )
        else:
            yield finding("effect_skipped", f"{message} The model got another result, or none.")


def _was_told_otherwise(habits: Habits, run: Run, effect: RunEffect) -> bool:
    """Whether the model got another result, or none, of a tool that ran when an effect happened."""
    begun = list(habits.oracle.places.values())[: effect.call + 1]
    running = [
        place
        for place in begun
        if place.call.turn.answer.calls and any(later not in begun for later in place.followers)
    ]
    return not all(_has_same_results(habits, run, place) for place in running or begun[-1:])


def _has_same_results(habits: Habits, run: Run, place: Place) -> bool:
    """Whether this run got that place's answer, and told the model the same of its tools."""
    if place.call.number not in _answered(run.steps):
        return False
    if not (place.call.turn.answer.calls and place.followers):
        return True
    first, second = habits.runs
    known = {part.call_id for part in place.call.parts.of("tool")}
    theirs = [part for part in _results_after(place, first) if part.call_id not in known]
    again, ours = ({p.slot: p.text for p in _results_after(place, r)} for r in (second, run))
    return bool(theirs) and all(
        part.slot in ours and _is_alike(ours[part.slot], part.text, again.get(part.slot, part.text))
        for part in theirs
    )


def _results_after(place: Place, run: Run) -> list[Part]:
    """The results that a run sent with that place's answer, if only to have it summarised."""
    twins = {None, *(follower.call.number for follower in place.followers)}
    parts = []
    for call in run.calls:
        placed = call.placed
        is_own = run is place.call.run and placed.position is not None
        has_answer = (placed.agent, placed.after) == (place.call.placed.agent, place.position + 1)
        if has_answer and (call.number if is_own else placed.twin) in twins:
            parts += call.parts.of("tool")
    return parts


def _is_alike(text: str, first: str, second: str) -> bool:
    """Whether a text is like two unharmed ones in all that those have in common."""
    if first == second:
        return text == first
    has_all = _all_words(first) & _all_words(second) <= _all_words(text)
    return has_all and len(words(text)) == len(words(first))


# The steps


def _answered(calls: list[Call]) -> set[int | None]:
    """The twins of those that got their answer."""
    return {call.placed.twin for call in calls if call.turn.is_answered}


def unplayed_steps(habits: Habits, run: Run) -> Iterator[Finding]:
    answered = _answered(run.steps) | run.optional
    unplayed = [
        place
        for number, place in habits.oracle.places.items()
        if number not in answered and place.call.turn.is_answered and place not in habits.stolen
    ]
    skipped = [place for place in unplayed if _lies_in_interrupted_tool(habits, run, place)]
    for code, places, where in (
        ("script_unfinished", [place for place in unplayed if place not in skipped], ""),
        ("steps_skipped", skipped, " inside the tool call that was interrupted"),
    ):
        if places:
            agent = places[0].call.placed.agent
            whose = f" of the agent {agent}" if agent else ""
            message = (
                f"It never got {count(len(places), 'answer')}{where} that the unharmed run got, "
                f"from step {places[0].position + 1}{whose}."
            )
            yield finding(code, message)


def _lies_in_interrupted_tool(habits: Habits, run: Run, place: Place) -> bool:
    """Whether it lies in a tool call that a life got, and ended before it sent the result of."""
    last_life = max((call.placed.life for call in run.steps), default=0)
    parent = habits.oracle.caller_of(place)
    while parent:
        followers = {each.call.number for each in parent.followers}
        for life in range(last_life or 1):
            calls = [call for call in run.steps if call.placed.life == life]
            if parent.call.number in _answered(calls):
                return all(call.placed.twin not in followers for call in calls)
        parent = habits.oracle.caller_of(parent)
    return False
