"""The points at which an agent is harmed, and choosing them from the unharmed runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from llmstub.core.errors import UsageError
from llmstub.core.text import quote, suggest
from llmstub.crash import globs
from llmstub.crash.recording import Recording

T = TypeVar("T")

CALL_MOMENTS = ("waiting", "streaming", "answered")
EFFECT_MOMENTS = ("before_effect", "after_effect")
FAULT_MOMENTS = ("cut", "refused")
MOMENTS = (*CALL_MOMENTS, "saving", *EFFECT_MOMENTS, *FAULT_MOMENTS)

USUAL_SAVES = 30

_AT = re.compile(r"(start|[0-9]{1,9}):(\w+)(?::(?:(.+)#)?([1-9][0-9]{0,8}))?", re.DOTALL)


class Point(NamedTuple):
    call: int
    """The latest call before the harm, or -1. Only calls that play a step count, from 0."""
    moment: str
    nth: int = 0
    """Which effect, or which save to a file that matches ``glob``, since that call, from 1."""
    glob: str = ""

    def __str__(self) -> str:
        """What ``--at`` takes."""
        at = f"{'start' if self.call < 0 else self.call}:{self.moment}"
        if self.glob:
            return f"{at}:{self.glob}#{self.nth}"
        return f"{at}:{self.nth}" if self.nth else at

    @property
    def label(self) -> str:
        """The same, fit for the name of a stub."""
        label = str(self._replace(glob="")).replace(":", "-")
        if self.glob:
            digest = blake2b(self.glob.encode(errors="replace"), digest_size=3).hexdigest()
            return f"{label}-{digest}"
        return label


def parse_point(text: str) -> Point:
    found = _AT.fullmatch(text)
    if found and found[2] in MOMENTS:
        point = Point(
            int(found[1].replace("start", "-1")), found[2], int(found[4] or 0), found[3] or ""
        )
        if point.moment in EFFECT_MOMENTS and not point.glob:
            return point._replace(nth=point.nth or 1)
        if point.moment == "saving" and point.glob:
            return point
        if point.moment in CALL_MOMENTS + FAULT_MOMENTS and point.call >= 0 and not point.nth:
            return point
    moment = [*text.split(":"), ""][1]
    hint = "As in 1:answered, 0:after_effect:1 or 'start:saving:state.json#2'."
    if moment not in MOMENTS:
        hint = f"{suggest(moment, MOMENTS)} {hint}"
    raise UsageError(f"--at must be CALL:MOMENT, not {quote(text, 60)}.", hint)


class Coverage(NamedTuple):
    """Which points are asked for."""

    only: Sequence[Point] = ()
    faults: bool = False
    saves: int | None = USUAL_SAVES
    """The most saves to try, or None for all."""
    saves_in: Sequence[str] = ()

    @property
    def needs_saves(self) -> bool:
        if self.only:
            return any(point.moment == "saving" for point in self.only)
        return self.saves != 0


def choose(runs: Sequence[Recording], coverage: Coverage) -> tuple[list[Point], int]:
    """The points that every unharmed run reaches, and how many saves were left out."""
    if coverage.only:
        for point in coverage.only:
            _check_exists(point, runs)
        return list(dict.fromkeys(coverage.only)), 0
    points = []
    for call in range(min(len(run.steps) for run in runs)):
        points += [Point(call, moment) for moment in CALL_MOMENTS]
        # A step that fails by itself has no answer to break.
        if coverage.faults and runs[0].steps[call].gives_answer:
            points += [Point(call, moment) for moment in FAULT_MOMENTS]
    effects = runs[0].effects[: min(len(run.effects) for run in runs)]
    for call, total in Counter(effect.call for effect in effects).items():
        for nth in range(1, total + 1):
            points += [Point(call, moment, nth) for moment in EFFECT_MOMENTS]
    saves, left_out = _saves(runs, coverage)
    points += saves
    points.sort(key=lambda point: (point.call, MOMENTS.index(point.moment), point.glob, point.nth))
    return points, left_out


def effect_number(point: Point, runs: Sequence[Recording]) -> int | None:
    """Which effect of a whole run a point is at, from 1.

    Where threads race, an effect follows another call in each run. So it is found by this count.
    """
    if point.moment not in EFFECT_MOMENTS:
        return None
    for run in runs:
        numbers = [n for n, effect in enumerate(run.effects, 1) if effect.call == point.call]
        if point.nth <= len(numbers):
            return numbers[point.nth - 1]
    return None


def _least(counters: Iterable[Counter[T]]) -> Counter[T]:
    first, *others = counters
    for other in others:
        first &= other
    return first


def _check_exists(point: Point, runs: Sequence[Recording]) -> None:
    there = max(len(run.steps) for run in runs)
    wanted, what = point.call + 1, "calls that play a step"
    if point.moment in EFFECT_MOMENTS and wanted <= there:
        there = max(sum(effect.call == point.call for effect in run.effects) for run in runs)
        wanted, what = point.nth, "effects there"
    elif point.moment == "saving" and wanted <= there:
        there = max(_count_saves(run, [point.glob])[point.call, point.glob] for run in runs)
        wanted, what = point.nth, "saves to such a file there"
    if wanted > there:
        message = f"There is no point {point}: the number of the command's {what} is {there}."
        raise UsageError(message, "A run without --at lists the points.")


def _count_saves(run: Recording, patterns: Iterable[str]) -> Counter[tuple[int, str]]:
    counts: Counter[tuple[int, str]] = Counter()
    for save, total in Counter(run.saves).items():
        for glob in patterns:
            if globs.matches(glob, save.path):
                counts[save.call, glob] += total
    return counts


def _saves(runs: Sequence[Recording], coverage: Coverage) -> tuple[list[Point], int]:
    """Two thirds go to the files that hold the conversation, as those decide how it resumes."""
    first, second = ({save.path for save in run.saves} for run in runs)
    glob_of = {
        path: glob
        for path, glob in globs.generalise(first, second).items()
        if not coverage.saves_in or globs.is_chosen(path, coverage.saves_in)
    }
    counts = _least(_count_saves(run, set(glob_of.values())) for run in runs)
    main_globs = {glob for path, glob in glob_of.items() if runs[0].is_state_file(path)}
    main = _in_rounds({key: total for key, total in counts.items() if key[1] in main_globs})
    other = _in_rounds({key: total for key, total in counts.items() if key[1] not in main_globs})
    if coverage.saves is None:
        return main + other, 0
    main_share = max(coverage.saves - coverage.saves // 3, coverage.saves - len(other))
    chosen = (main[:main_share] + other)[: coverage.saves]
    return chosen, counts.total() - len(chosen)


def _in_rounds(counts: dict[tuple[int, str], int]) -> list[Point]:
    """Every save, going round the calls first and then each call's files."""
    by_call = defaultdict(list)
    for (call, glob), total in sorted(counts.items()):
        by_call[call].append([Point(call, "saving", nth, glob) for nth in _spread(total)])
    return _interleaved([_interleaved(files) for files in by_call.values()])


def _interleaved(groups: list[list[Point]]) -> list[Point]:
    return [point for point in chain(*zip_longest(*groups)) if point]


def _spread(total: int) -> Iterator[int]:
    """The numbers from 1 to ``total``, so that any first few lie far apart."""
    yield from dict.fromkeys((1, total))
    gaps = [(1, total)]
    for low, high in gaps:
        middle = (low + high) // 2
        if low < middle < high:
            yield middle
            gaps += (low, middle), (middle, high)
