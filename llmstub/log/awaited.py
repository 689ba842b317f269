"""What a script must come to for a test to mean anything: each ``expect``, and each ``times``.

The writer notes them with every script. So they are known after the script is swapped out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from llmstub.core.cursor import Cursor
from llmstub.log.entry import LogEntry

if TYPE_CHECKING:
    from llmstub.script.model import Script

Place = tuple[int | None, str, int | None, int | None]
"""The number of a script, and in it the agent and the index of a step, or else a rule's."""

_OPTIONAL = "If it need not play, give it optional: true."


class Awaited(NamedTuple):
    code: str
    message: str
    agent: str = ""
    step: int | None = None
    rule: int | None = None

    def place(self, load: int) -> Place:
        return load, self.agent, self.step, self.rule


def place_of(entry: LogEntry) -> Place:
    return entry.load, entry.agent or "", entry.index, entry.rule


def awaited_in(script: "Script", cursor: Cursor) -> list[Awaited]:
    """Those from the cursor on, that the script does not waive."""
    awaited = []
    for sequence in script.sequences:
        whose = f" of the agent {sequence.agent}" if sequence.agent else ""
        for index, (step, start) in enumerate(zip(sequence.steps, sequence.starts, strict=True)):
            if step.expect and start + step.repeat > cursor.position_of(sequence.agent):
                message = f"Step {index + 1}{whose} expects {step.expect}, and no call reached it."
                awaited.append(Awaited("expect_unreached", message, sequence.agent, index))
    for index, rule in enumerate(script.rules):
        if rule.optional or cursor.has_played(index):
            continue
        if rule.expect:
            message = f"Rule {index + 1} expects {rule.expect}, and never played. {_OPTIONAL}"
            awaited.append(Awaited("expect_unreached", message, rule=index))
        if rule.times:
            message = f"Rule {index + 1} has times, and never played. {_OPTIONAL}"
            awaited.append(Awaited("rule_unplayed", message, rule=index))
    return [each for each in awaited if each.code not in script.allow]


def unreached(events: Iterable[dict[str, Any]], played: set[Place]) -> Iterator[dict[str, Any]]:
    """A problem for each that the events note, and that was not played.

    One that the next script has too is that script's to reach. And a conversation that goes on
    through a swap, placed by its history, need not reach again what it has passed.
    """
    loads: dict[int, dict[str, Any]] = {}
    for event in events:
        if "awaited" in event:
            loads.setdefault(event["load"], event)  # A resume notes what is left once more.
    furthest: dict[tuple[int | None, str], int] = defaultdict(int)
    for number, agent, step, _ in played:
        furthest[number, agent] = max(furthest[number, agent], step or 0)
    met: set[Awaited] = set()
    for load, event in loads.items():
        following = loads.get(load + 1)
        handed_on = set(map(Awaited._make, following["awaited"] if following else ()))
        for each in map(Awaited._make, event["awaited"]):
            is_passed = each.step is not None and furthest[load, each.agent] > each.step
            if each.place(load) in played:
                met.add(each)
            elif each not in handed_on and not (is_passed and each in met):
                where = "In a script that was swapped out: " if following else ""
                yield {"call": event["call"], "code": each.code, "message": where + each.message}
