"""Comparing what a run did to the world with what the unharmed runs did."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.kinds import Finding
from llmstub.core.text import quote, shorten
from llmstub.crash import clocks, globs
from llmstub.crash.findings import finding
from llmstub.crash.run import Run, RunEffect
from llmstub.log.effects import how_often
from llmstub.trace.parts import contrast

Fields = tuple[str, ...]


class Usual(NamedTuple):
    """An effect of the first unharmed run."""

    effect: RunEffect
    fields: Fields
    """Those on which the second agrees."""

    def differences(self, other: RunEffect) -> list[str]:
        return self.effect.differences(other, self.fields)

    def gist(self, other: RunEffect) -> Fields:
        """It is equal for effects with no differences."""
        return tuple(clocks.timeless(other.fields.get(field, "")) for field in self.fields)


class Shortfall(NamedTuple):
    """Effects of one name that happened less often than in either unharmed run."""

    message: str
    missing: int
    expected: list[RunEffect]
    """The unharmed effects among which the missing ones are."""


class UsualEffects:
    """The effects of the two unharmed runs. Whatever differs between those is noise."""

    def __init__(self, first: Run, second: Run) -> None:
        self._runs = first, second
        ours, theirs = ({effect.name for effect in run.effects} for run in self._runs)
        self._stable_names = ours & theirs
        self._patterns = sorted(set(globs.in_common(ours - theirs, theirs - ours).values()))
        self._first, self._second = (self._by_name(run.counted_effects) for run in self._runs)
        self._usual = {
            name: list(_agreed(effects, self._second[name]))
            for name, effects in self._first.items()
        }

    def _name_of(self, effect: RunEffect) -> str:
        """A name may hold an id that is new in every run, as ``orders/8f3a/refund`` does."""
        if effect.name in self._stable_names:
            return effect.name
        fitting = (glob for glob in self._patterns if globs.matches(glob, effect.name))
        return next(fitting, effect.name)

    def _by_name(self, effects: Iterable[RunEffect]) -> dict[str, list[RunEffect]]:
        named = defaultdict(list)
        for effect in effects:
            named[self._name_of(effect)].append(effect)
        return named

    def _totals(self, name: str) -> list[int]:
        """The least and the most of that name in an unharmed run."""
        return sorted(len(named.get(name, ())) for named in (self._first, self._second))

    def leaks(self) -> Iterator[Finding]:
        for name, effects in self._first.items():
            again = len(self._second.get(name, ()))
            if again < (1 if effects[0].arrival.repeatable else len(effects)):
                message = f"{how_often(name, len(effects))} in the first unharmed run"
                yield finding("state_leaked", f"{message}, and {again} in the second.")

    def forgone(self, run: Run, keys: Callable[[RunEffect], Iterable[str]]) -> Counter[str]:
        """How many effects of its optional turns a run left out, under each of their keys."""
        first = self._runs[0].counted_effects
        usual = (each for each in first if each.step and each.step.number in run.optional)
        ours = (e for e in run.counted_effects if e.step and e.step.placed.twin in run.optional)
        return Counter(chain(*map(keys, usual))) - Counter(chain(*map(keys, ours)))

    def shortfalls(self, run: Run) -> Iterator[Shortfall]:
        ours = self._by_name(run.counted_effects)
        forgone = self.forgone(run, lambda effect: [self._name_of(effect)])
        for name, expected in self._first.items():
            happened, least = len(ours[name]), self._totals(name)[0]
            if expected[0].arrival.repeatable:
                # Only different ones count, so that a repeat of one cannot stand in for another.
                happened, *unharmed = (
                    len({tuple(each) for each in self._fitting(name, effects[name]) if each})
                    for effects in (ours, self._first, self._second)
                )
                least = min(unharmed)
            least -= forgone[name]
            if happened < least:
                message = _against(name, happened, least)
                yield Shortfall(message, least - happened, self._lacking(name, ours[name]))

    def _lacking(self, name: str, ours: list[RunEffect]) -> list[RunEffect]:
        """The unharmed effects that may be missing: their step, or their body, has too few here.

        The body alone would not do, as it may hold a counter. Repeats can fill any step's count,
        so of a repeatable effect any may be the missing one.
        """
        expected = self._first[name]
        if expected[0].arrival.repeatable:
            return expected
        usual_steps = Counter(each.step and each.step.number for each in expected)
        short_steps = usual_steps - Counter(each.step and each.step.placed.twin for each in ours)
        alike = self._fitting(name, ours), self._fitting(name, expected)
        return [
            effect
            for effect, found, usual in zip(expected, *alike, strict=True)
            if len(found) < len(usual) or (effect.step and effect.step.number) in short_steps
        ]

    def findings(self, run: Run) -> Iterator[Finding]:
        """Of effects that should not have happened, or not like that."""
        for name, effects in self._by_name(run.counted_effects).items():
            usual = self._usual.get(name, [])
            if reports := [each for each in effects if self._is_report(each)]:
                what = _label(name, reports[0])
                yield finding("effect_added", _against(what, len(reports), 0))
                effects = [each for each in effects if each not in reports]
            if effects and not (usual and effects[0].arrival.repeatable):
                yield from self._repeats(name, effects)
            as_usual = {effect for each in self._fitting(name, effects) for effect in each}
            altered = [effect for effect in effects if effect not in as_usual]
            if usual and altered:
                yield _alteration(name, altered[0], usual)
        yield from self.reused_keys(run)
        yield from self._after_cancel(run)

    def _is_report(self, effect: RunEffect) -> bool:
        """Whether it may tell of a turn that was left: it is new, or ends a turn in other words."""
        if not (effect.run.optional and effect.arrival.life):
            return False
        name = self._name_of(effect)
        usual = self._usual.get(name, [])
        is_unusual = all(each.differences(effect) for each in usual)
        may_close = any(_closes_turn(each.effect) for each in usual)
        return not self._totals(name)[1] or (is_unusual and may_close)

    def _after_cancel(self, run: Run) -> Iterator[Finding]:
        cancelled = {twin for event in run.events_of("cancel") for twin in event["twins"]}
        earlier = {self._name_of(effect) for effect in run.effects if not effect.arrival.life}
        for effect in run.effects_after_cancel:
            name = self._name_of(effect)
            if effect.arrival.repeatable and name in earlier:
                continue  # A heartbeat goes on.
            alike = [
                each.effect for each in self._usual.get(name, ()) if not each.differences(effect)
            ]
            stopped = [each for each in alike if each.step and each.step.number in cancelled]
            # Where a later turn has the same effect, the latest call tells whose it is.
            follows_cancelled_call = effect.step is None or effect.step.placed.twin in cancelled
            is_of_cancelled_turn = stopped and (follows_cancelled_call or stopped == alike)
            if is_of_cancelled_turn and not any(map(_closes_turn, stopped)):
                what = shorten(_label(name, effect), 120)
                yield finding("effect_after_cancel", f"The effect {what!r} began after the cancel.")

    def _fitting(self, name: str, effects: list[RunEffect]) -> list[list[RunEffect]]:
        """For each usual effect of that name, those of ``effects`` that are like it."""
        indexes: dict[Fields, dict[Fields, list[RunEffect]]] = {}
        fitting = []
        for usual in self._usual.get(name, ()):
            if usual.fields not in indexes:
                indexes[usual.fields] = defaultdict(list)
                for effect in effects:
                    indexes[usual.fields][usual.gist(effect)].append(effect)
            candidates = indexes[usual.fields][usual.gist(usual.effect)]
            fitting.append([effect for effect in candidates if not usual.differences(effect)])
        return fitting

    def _repeats(self, name: str, effects: list[RunEffect]) -> Iterator[Finding]:
        runs = effects, self._first.get(name, []), self._second.get(name, [])
        most_in_all = self._totals(name)[1]
        if len(effects) > most_in_all:
            yield finding("effect_repeated", _against(name, len(effects), most_in_all))
        # The totals can agree while one thing was done twice and another not at all.
        for ours, *unharmed in zip(*(self._fitting(name, each) for each in runs), strict=True):
            most_alike = max(map(len, unharmed))
            if len(ours) > most_alike:
                what = _label(name, ours[0])
                yield finding("effect_repeated", _against(what, len(ours), most_alike))
        if len(effects) > most_in_all:
            return
        # Or two may differ only by the id in their names.
        times, *usual = (Counter(effect.name for effect in each) for each in runs)
        most_of_one_id = max(max(each.values(), default=0) for each in usual)
        for name_with_id, total in times.items():
            if total > most_of_one_id:
                yield finding("effect_repeated", _against(name_with_id, total, most_of_one_id))

    def reused_keys(self, run: Run) -> Iterator[Finding]:
        """A backend that honours the key drops the later request, or refuses it."""
        first: dict[tuple[str, str], RunEffect] = {}
        for effect in run.attempts:
            name, key = effect.arrival.effect.name, effect.arrival.effect.key
            if not key:
                continue
            if (name, key) in first:
                earlier = first[name, key]
                steady = self._steady_fields.get(self._name_of(effect), ())
                for field in earlier.differences(effect, steady):
                    message = f"The effect {quote(name, 120)} came twice with the key"
                    change = _change(field, earlier, effect)
                    yield finding("key_reused", f"{message} {quote(key, 80)}. {change}")
            elif effect.is_accepted:
                first[name, key] = effect

    @cached_property
    def _steady_fields(self) -> dict[str, list[str]]:
        """For each name, the fields that are noise in none of its requests, counted or not."""
        first, second = (self._by_name(run.attempts) for run in self._runs)
        steady = {}
        for name, effects in first.items():
            usual = list(_agreed(effects, second[name]))
            noise = {f for each in usual for f in each.effect.fields.keys() - set(each.fields)}
            fields = dict.fromkeys(field for each in usual for field in each.fields)
            steady[name] = [field for field in fields if field not in noise]
        return steady


def _closes_turn(effect: RunEffect) -> bool:
    """Whether it follows an answer to the user, and so is no tool's."""
    step = effect.run.steps[effect.call] if effect.call >= 0 else None
    return step is not None and step.ends_turn


def _agreed(first: list[RunEffect], second: list[RunEffect]) -> Iterator[Usual]:
    """Pair each effect with the most alike one of the other run, as threads may race."""
    left = list(second)
    for effect in first:
        differing: list[str] = []
        if second:
            twin = _nearest(effect, left or second)
            left = [other for other in left if other is not twin]
            differing = effect.differences(twin, effect.fields)
        noise = {_list_holding(field) for field in differing}
        yield Usual(effect, tuple(f for f in effect.fields if _list_holding(f) not in noise))


def _nearest(effect: RunEffect, others: list[RunEffect]) -> RunEffect:
    nearest, fewest = others[0], len(effect.fields) + 1
    for other in others:
        differences = len(effect.differences(other, effect.fields))
        if differences < fewest:
            nearest, fewest = other, differences
        if not differences:
            break
    return nearest


def _list_holding(field: str) -> str:
    """A list may come in any order, so its items are noise together."""
    return re.sub(r"\[\d+]", "[]", field)


def _alteration(name: str, effect: RunEffect, usual: list[Usual]) -> Finding:
    nearest = min(usual, key=lambda each: len(each.differences(effect)))
    change = _change(nearest.differences(effect)[0], nearest.effect, effect)
    message = f"The effect {quote(name, 120)} is not as in the unharmed runs. {change}"
    return finding("effect_altered", message)


def _change(field: str, old: RunEffect, new: RunEffect) -> str:
    before, after = old.fields.get(field), new.fields.get(field)
    if before is None or after is None:
        return f"Only one of them has {shorten(field, 80)}: {shorten(before or after or '', 120)}."
    texts = jsontext.loads_or(before, before), jsontext.loads_or(after, after)
    if all(isinstance(text, str) for text in texts):
        return f"In {shorten(field, 80)}, {contrast(*texts)}."
    return f"In {shorten(field, 80)}, it was {shorten(before, 80)} and is now {shorten(after, 80)}."


def _label(name: str, effect: RunEffect) -> str:
    return f"{name} {effect.arrival.effect.text}".strip()


def _against(name: str, times: int, unharmed: int) -> str:
    return f"{how_often(name, times)}, against {unharmed} in an unharmed run."
