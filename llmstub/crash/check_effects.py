"""Whether each effect happened as often as it does unharmed."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from llmstub.core.kinds import Finding
from llmstub.core.text import count, quote
from llmstub.crash import globs
from llmstub.crash.findings import finding
from llmstub.crash.oracle import Oracle
from llmstub.crash.recording import RecordedCall, RecordedEffect, Recording
from llmstub.crash.sent import Result
from llmstub.crash.texts import words
from llmstub.log.effects import Effect, counted


def check(oracle: Oracle, run: Recording) -> Iterator[Finding]:
    name_of = _stable_names(oracle)
    ours = _counted(run)
    unharmed = list(map(_counted, oracle.runs))
    totals = [Counter(name_of(effect) for effect in effects) for effects in unharmed]
    happened = Counter(map(name_of, ours))
    for name in happened | totals[0]:
        most, least = (limit(total[name] for total in totals) for limit in (max, min))
        if happened[name] > most:
            yield _repeated(name, happened[name], most)
        elif happened[name] < least:
            expected = [each for each in oracle.runs[0].effects if name_of(each.effect) == name]
            yield _missing(oracle, run, name, expected, happened[name], least)
    # The totals can agree while one thing was done twice and another not at all.
    for effect, times in Counter((effect.name, effect.text) for effect in ours).items():
        before = [sum((e.name, e.text) == effect for e in effects) for effects in unharmed]
        if min(before) and times > max(before):
            yield _repeated(" ".join(effect).strip(), times, max(before))


def _counted(run: Recording) -> list[Effect]:
    return counted(recorded.effect for recorded in run.effects)


def _stable_names(oracle: Oracle) -> Callable[[Effect], str]:
    """A name may hold an id that is new in every run, as in ``orders/8f3a/refund``."""
    first, second = (
        {e.effect.name for e in run.effects} for run in (oracle.runs[0], oracle.runs[-1])
    )
    patterns = sorted(set(globs.generalise(first - second, second - first).values()))

    def name_of(effect: Effect) -> str:
        if effect.name in first & second:
            return effect.name
        return next((glob for glob in patterns if globs.matches(glob, effect.name)), effect.name)

    return name_of


def _repeated(name: str, times: int, unharmed: int) -> Finding:
    message = (
        f"The effect {quote(name, 120)} happened {count(times, 'time')}, against "
        f"{unharmed} in an unharmed run."
    )
    return finding("effect_repeated", message)


def _missing(
    oracle: Oracle,
    run: Recording,
    name: str,
    expected: list[RecordedEffect],
    times: int,
    least: int,
) -> Finding:
    message = (
        f"The effect {quote(name, 120)} happened {count(times, 'time')}, against "
        f"{least} in an unharmed run."
    )
    excused = sum(
        any(not _has_same_results(oracle, run, call) for call in _running(oracle, effect))
        for effect in expected
    )
    if least - times > excused:
        return finding(
            "effect_missing", f"{message} Yet the model was told what it is told unharmed."
        )
    return finding("effect_skipped", f"{message} The model got another result, or none.")


def _running(oracle: Oracle, effect: RecordedEffect) -> list[RecordedCall]:
    """The unharmed calls whose answers were being acted on when an effect happened."""
    begun = oracle.steps[: effect.call + 1]
    waiting = [
        call
        for call in begun
        if call.answer.calls and any(later not in begun for later in oracle.followers(call))
    ]
    return waiting or begun[-1:]


def _has_same_results(oracle: Oracle, run: Recording, call: RecordedCall) -> bool:
    """Whether this run got that call's answer, and told the model the same of its tools."""
    if not any(ours.twin is call and ours.was_delivered for ours in run.steps):
        return False
    if not (call.answer.calls and oracle.followers(call)):
        return True
    known = {result.call_id for result in call.sent.results}
    theirs = [r for r in _results_after(oracle, oracle.runs[0], call) if r.call_id not in known]
    again, ours = (
        {result.slot: result.text for result in _results_after(oracle, other, call)}
        for other in (oracle.runs[-1], run)
    )
    return bool(theirs) and all(
        result.slot in ours
        and _is_same(ours[result.slot], result.text, again.get(result.slot, result.text))
        for result in theirs
    )


def _results_after(oracle: Oracle, run: Recording, call: RecordedCall) -> list[Result]:
    """The results that a run sent with an unharmed call's answer, if only to have it summarised."""
    twins = (None, *oracle.followers(call))
    place = call.agent, (call.position or 0) + 1
    carriers = [c for c in run.calls if (c.agent, c.after) == place and c.twin in twins]
    return [result for carrier in carriers for result in carrier.sent.results]


def _is_same(text: str, first: str, second: str) -> bool:
    """Whether a text is like two unharmed ones in all that those have in common."""
    if first == second:
        return text == first
    ours, one, other = (Counter(re.findall(r"\w+", each)) for each in (text, first, second))
    return one & other <= ours and len(words(text)) == len(words(first))
