"""What the two unharmed runs show to be normal for an agent. It is learnt once, for every point."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import takewhile

from llmstub.crash.context import is_context, without_context
from llmstub.crash.effects import UsualEffects
from llmstub.crash.placing import Oracle, Place, closing_texts
from llmstub.crash.run import Call, Run
from llmstub.engine.echoes import canonical, squeezed
from llmstub.trace.diff import changed_values
from llmstub.trace.parts import Part


class Habits:
    """Each is worked out when it is first needed, as most agents need few."""

    def __init__(self, oracle: Oracle, second: Run) -> None:
        self.oracle = oracle
        self.runs = oracle.run, second
        self._places = list(oracle.places.values())
        self._again = {call.placed.twin: call for call in reversed(second.steps)}
        self._tasks: dict[Place, set[str]] = {}
        self._instructions: dict[Place, set[str]] = {}

    def again(self, place: Place) -> Call:
        """The same call in the second unharmed run. What differs between the two is noise."""
        return self._again.get(place.call.number, place.call)

    def _steps(self) -> Iterator[tuple[Call, Call]]:
        """Each unharmed call with one that goes on from it."""
        return ((place.previous.call, place.call) for place in self._places if place.previous)

    # Its history

    @cached_property
    def keeps_a_window(self) -> bool:
        """Whether it drops old answers as new ones come."""
        return any(
            later.placed.after and len(later.returned) <= len(earlier.returned)
            for earlier, later in self._steps()
            if earlier.gives_answer and earlier.returned
        )

    def is_pinned(self, part: Part, place: Place) -> bool:
        """Whether the conversation of that place sends a part from its first call to its last."""
        return all(part in each.call.parts for each in self.oracle.conversation_of(place))

    @cached_property
    def stand_ins(self) -> set[str]:
        """The texts that it puts in the place of old results, to save tokens."""
        texts = set()
        for earlier, later in self._steps():
            changed = {part.slot for part in earlier.parts.of("tool") if part not in later.parts}
            new = [part for part in later.parts.of("tool") if part not in earlier.parts]
            texts |= {part.text for part in new if part.slot in changed}
        return texts

    @cached_property
    def arguments(self) -> set[str]:
        """Those that it sends back, which may not be as they were scripted."""
        calls = (call for place in self._places for call in place.call.tool_calls)
        return {canonical(call.arguments) for call in calls}

    # Its task

    def tasks(self, place: Place) -> set[str]:
        """The shapes of the user's tasks so far. Unlike context, these may not come again."""
        for each in reversed(list(takewhile(lambda p: p not in self._tasks, place.lineage()))):
            texts = each.call.parts.texts("user")
            untagged = [shape(text) for text in texts if not is_context(text)]
            staying = [text for text in untagged if text not in self._moving_parts]
            earlier = self._tasks[each.previous] if each.previous else set()
            self._tasks[each] = earlier.union((staying or list(map(shape, texts)))[-1:])
        return self._tasks[place]

    @cached_property
    def _moving_parts(self) -> set[str]:
        """The user parts that it puts after the latest answer for each request, and never keeps."""
        moving = set()
        for earlier, later in self._steps():
            if later.placed.after > earlier.placed.after:
                closing = _closing_parts(earlier) & _closing_parts(later)
                moving |= {text for text in closing if count_shapes(later)[text] == 1}
        return moving

    # Its conversations

    def doubles_of(self, place: Place) -> list[Place]:
        """The places at which conversations ask the same as here, with this one."""
        own = self.oracle.by_agent[place.call.placed.agent]
        same_step = (each for each in own if each.position == place.position)
        return [each for each in same_step if each is place or each.words == place.words]

    @cached_property
    def stolen(self) -> set[Place]:
        """The side calls that took a tool step. They could do nothing with it."""
        if not any(call.tools for call in self.oracle.run.calls):
            return set()
        return {p for p in self._places if p.call.turn.answer.calls and not p.call.tools}

    # Its settings and effects

    @cached_property
    def noisy_parameters(self) -> set[str]:
        pairs = ((place.call.parameters, self.again(place).parameters) for place in self._places)
        return {path for pair in pairs for path in changed_values(*pair)}

    @cached_property
    def refusals(self) -> set[str]:
        """The codes of the warnings that it has unharmed."""
        return {found["code"] for run in self.runs for line in run.lines for found in line.warnings}

    @cached_property
    def effects(self) -> UsualEffects:
        return UsualEffects(*self.runs)

    def instructions(self, place: Place) -> set[str]:
        """The sentences that the system prompt of that conversation always has, in both runs."""
        *_, root = place.lineage()
        if root not in self._instructions:
            places = self.oracle.conversation_of(root)
            calls = [call for each in places for call in (each.call, self.again(each))]
            prompts = {"\n".join(call.parts.texts("system")) for call in calls}
            self._instructions[root] = set.intersection(*map(set, map(sentences, prompts)))
        return self._instructions[root]


@lru_cache(maxsize=64)
def sentences(text: str) -> list[str]:
    """A line break ends one too."""
    pieces = re.split(r"(?<=[.!?])\s+|(?<=。)|\n", without_context(text))
    return [" ".join(piece.split()) for piece in pieces if re.search(r"\w", piece)]


@lru_cache(maxsize=256)
def shape(text: str) -> str:
    """A task that is sent again may have another time in it."""
    return re.sub(r"\d+", "0", squeezed(text))


def half(text: str) -> str:
    """One half of a text that is the same twice over, or else nothing."""
    first = text[: len(text) // 2]
    return first if first + first == text else ""


def count_shapes(call: Call) -> Counter[str]:
    """How often a call has each user part, also twice within one text."""
    counts: Counter[str] = Counter()
    for text in map(shape, call.parts.texts("user")):
        counts[text] += 1
        if half(text):
            counts[half(text)] += 2
    return counts


def _closing_parts(call: Call) -> set[str]:
    return set(map(shape, closing_texts(call.messages)))
