"""A loaded script. ``loader`` builds one, and it never changes afterwards."""

from collections.abc import Collection, Iterator
from functools import cached_property
from hashlib import blake2b

from llmstub.core.cursor import MAIN
from llmstub.core.match import Matchable
from llmstub.script.resolved import ResolvedStep, resolve, with_finish_decided
from llmstub.script.schema import ScriptKeys, Step
from llmstub.script.sequence import StepSequence

_SIDE_CALLS = {"when": {"has_tools": False}, "auto": True}


class Script(ScriptKeys):
    @cached_property
    def sequences(self) -> list[StepSequence]:
        """Those of the agents in their order, and last the script's own."""
        agents = []
        for name, agent in self.agents.items():
            then, advance = agent.then or self.then, agent.advance or self.advance
            agents.append(StepSequence(name, agent.when, agent.steps, then, advance))
        return [*agents, StepSequence(MAIN, None, self.steps, self.then, self.advance)]

    def sequence_for(self, request: Matchable) -> StepSequence:
        for sequence in self.sequences:
            if sequence.when and sequence.when.matches(request):
                return sequence
        return self.sequences[-1]

    @property
    def length(self) -> int:
        """The number of the script's own steps, with each ``repeat`` written out."""
        return self.sequences[-1].length

    @cached_property
    def all_rules(self) -> list[Step]:
        if self.side_calls:
            return [*self.rules, Step.model_validate(_SIDE_CALLS)]
        return self.rules

    def fingerprint(self, without: Collection[str]) -> str:
        """It is the same for scripts that differ only in those options, or in spelling defaults."""
        fields = ScriptKeys.model_fields
        kept = {key: value for key, value in self.written.items() if value != fields[key].default}
        text = ascii([(key, kept[key]) for key in sorted(kept.keys() - {*without, "description"})])
        return blake2b(text.encode(), digest_size=16).hexdigest()

    def has_same_rules_as(self, other: "Script") -> bool:
        ours = [rule.written for rule in self.all_rules]
        return ours == [rule.written for rule in other.all_rules]

    @cached_property
    def all_steps(self) -> list[Step]:
        """Every step and rule that is written in the script."""
        return [*(step for sequence in self.sequences for step in sequence.steps), *self.rules]

    @cached_property
    def _resolved(self) -> dict[tuple[int, bool], tuple[Step, ResolvedStep]]:
        """By a step's id. The step is kept too, so that no other object can get that id."""
        return {}

    def resolve(self, step: Step, offers_finish: bool) -> ResolvedStep:
        """One of this script's steps as it is played. Each is built only once."""
        key = id(step), offers_finish
        if key not in self._resolved:
            played = step if step.finish is None else with_finish_decided(step, offers_finish)
            self._resolved[key] = step, resolve(played, self.usage, self.quirks)
        return self._resolved[key][1]

    @cached_property
    def matches_fields(self) -> bool:
        matches = [match for step in self.all_steps for match in (step.when, step.expect)]
        matches += [sequence.when for sequence in self.sequences]
        return any(match and "field" in match.given for match in matches)

    def notes(self) -> Iterator[str]:
        """Sentences about what is valid, but seldom meant."""
        for number, rule in enumerate(self.rules, 1):
            if rule.when and rule.when.given.get("path", "").endswith("/models"):
                yield f"Rule {number} will not play for the list of models; no script does."
        for sequence in self.sequences:
            if not sequence.steps or sequence.then != "last":
                continue
            last = sequence.steps[-1]
            if last.tools or last.tool not in (None, "finish"):
                whose = f" of the agent {sequence.agent!r}" if sequence.agent else ""
                yield (
                    f"The last step{whose} calls a tool and plays again on every later call, so an "
                    "agent will loop until it gives up. End with finish or reply, or set "
                    "then: fail."
                )
