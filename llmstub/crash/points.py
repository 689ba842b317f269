"""The points at which an agent is harmed, and choosing them from the unharmed runs.

A boundary is something that the agent is about to do, or has just done. A point is a list of
boundaries, with one harm at each. docs/contributing.md says how to add a kind of boundary.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

from llmstub.core.errors import UsageError
from llmstub.core.text import quote, suggest
from llmstub.crash import globs
from llmstub.crash.run import Run, RunCommit

USUAL_SAVES = 30
_NO_FILE = ""  # The glob of a commit.

_AT = re.compile(r"(start|[0-9]{1,9}):(\w+)(?::(?:(.+)#)?([1-9][0-9]{0,8}))?", re.DOTALL)


class Moment(NamedTuple):
    """A kind of boundary."""

    of: Literal["call", "effect", "save", "commit"]
    is_fault: bool = False
    """The call fails and the agent lives on, where at any other moment it is killed."""


# They are tried in this order.
MOMENTS = {
    "waiting": Moment("call"),
    "streaming": Moment("call"),
    "answered": Moment("call"),
    "saving": Moment("save"),
    "committed": Moment("commit"),
    "before_effect": Moment("effect"),
    "after_effect": Moment("effect"),
    "cut": Moment("call", is_fault=True),
    "refused": Moment("call", is_fault=True),
}


class Boundary(NamedTuple):
    call: int
    """The latest call before it, or -1. Only calls that play a step count, from 0."""
    moment: str
    nth: int = 0
    """Which effect, commit or save to a file that matches ``glob``, since that call, from 1."""
    glob: str = ""

    @property
    def kind(self) -> Moment:
        return MOMENTS[self.moment]

    def __str__(self) -> str:
        at = f"{'start' if self.call < 0 else self.call}:{self.moment}"
        if self.glob:
            return f"{at}:{self.glob}#{self.nth}"
        return f"{at}:{self.nth}" if self.nth else at


class Point(tuple[Boundary, ...]):
    def __str__(self) -> str:
        """What ``--at`` takes."""
        return "+".join(map(str, self)) or "unharmed"

    @property
    def label(self) -> str:
        """The same, fit for the name of a stub."""
        label = "_".join(str(each._replace(glob="")) for each in self).replace(":", "-")
        if files := "".join(each.glob for each in self):
            label += "-" + blake2b(files.encode(errors="replace"), digest_size=3).hexdigest()
        return label

    @property
    def needs_saves(self) -> bool:
        return any(each.kind.of == "save" for each in self)

    @property
    def may_vary(self) -> bool:
        """How many saves and effects come between two calls can depend on a race in the agent."""
        return any(each.kind.of != "call" for each in self)


UNHARMED = Point()


def parse_point(text: str) -> Point:
    found = _AT.fullmatch(text)
    if found and found[2] in MOMENTS:
        call, nth = int(found[1].replace("start", "-1")), int(found[4] or 0)
        boundary = Boundary(call, found[2], nth, found[3] or "")
        if boundary.kind.of in ("effect", "commit") and not boundary.glob:
            return Point([boundary._replace(nth=nth or 1)])
        if boundary.kind.of == "save" and boundary.glob:
            return Point([boundary])
        if boundary.kind.of == "call" and call >= 0 and not nth:
            return Point([boundary])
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
            return any(point.needs_saves for point in self.only)
        return self.saves != 0


class Save(NamedTuple):
    call: int
    path: str
    """It is relative to the work folder."""


class Saves(NamedTuple):
    """Those of one unharmed run."""

    made: Sequence[Save] = ()
    files_with_answers: Collection[str] = ()

    def is_state_file(self, path: str) -> bool:
        """Whether a file ends up holding an answer, or is the journal or draft of one that does."""
        return _stem(path) in map(_stem, self.files_with_answers)

    def tally(self, patterns: Iterable[str]) -> Counter[tuple[int, str]]:
        """By the call that they follow, and by pattern."""
        counts: Counter[tuple[int, str]] = Counter()
        for save, total in Counter(self.made).items():
            for glob in patterns:
                if globs.matches(glob, save.path):
                    counts[save.call, glob] += total
        return counts


def _stem(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return folder, name.lstrip(".").partition(".")[0].removesuffix("-wal").removesuffix("-journal")


def choose(
    runs: Sequence[Run], saves: Sequence[Saves], coverage: Coverage
) -> tuple[list[Point], int]:
    """The points that every unharmed run reaches, and how many saves were left out."""
    if coverage.only:
        for point in coverage.only:
            _check_exists(point[0], runs, saves)
        return list(dict.fromkeys(coverage.only)), 0
    at_saves, left_out = choose_saves(saves, coverage, steady_commits(runs))
    boundaries = [*_at_calls(runs, coverage), *_at_effects(runs), *at_saves]
    order = list(MOMENTS)
    boundaries.sort(key=lambda each: (each.call, order.index(each.moment), each.glob, each.nth))
    return [Point([boundary]) for boundary in boundaries], left_out


def _at_calls(runs: Sequence[Run], coverage: Coverage) -> Iterator[Boundary]:
    for call in range(min(len(run.steps) for run in runs)):
        # A step that fails by itself has no answer to break.
        has_faults = coverage.faults and runs[0].steps[call].gives_answer
        for moment, kind in MOMENTS.items():
            if kind.of == "call" and (has_faults or not kind.is_fault):
                yield Boundary(call, moment)


def _at_effects(runs: Sequence[Run]) -> Iterator[Boundary]:
    left_in_second = Counter(effect.arrival.series for effect in runs[1].effects)
    since_call: Counter[int] = Counter()
    for effect in runs[0].effects:
        since_call[effect.call] += 1
        left_in_second[effect.arrival.series] -= 1
        for moment, kind in MOMENTS.items():
            if kind.of == "effect" and left_in_second[effect.arrival.series] >= 0:
                yield Boundary(effect.call, moment, since_call[effect.call])


def steady_commits(runs: Sequence[Run]) -> list[RunCommit]:
    """Those of the first run, but for statements such as a heartbeat, whose number varies."""
    first, second = (Counter(commit.identity for commit in run.commits) for run in runs)
    return [each for each in runs[0].commits if first[each.identity] == second[each.identity]]


class Occurrence(NamedTuple):
    """A whole run's nth effect of one series, or its nth commit of the same statements, from 1."""

    nth: int
    what: str = ""


def occurrence(boundary: Boundary, runs: Sequence[Run]) -> Occurrence:
    """Where threads race, an effect or commit follows another call in each run. This stays."""
    if boundary.kind.of == "commit":
        commits = steady_commits(runs)
        indexes = [n for n, commit in enumerate(commits) if commit.call == boundary.call]
        *earlier, own = (each.identity for each in commits[: indexes[boundary.nth - 1] + 1])
        return Occurrence(earlier.count(own) + 1, own)
    for run in runs:
        there = [effect for effect in run.effects if effect.call == boundary.call]
        if boundary.nth <= len(there):
            # Before an effect it is not yet known whether the backend will refuse it.
            passing = run.attempts if boundary.moment == "before_effect" else run.effects
            effect = there[boundary.nth - 1]
            alike = [each for each in passing if each.arrival.series == effect.arrival.series]
            return Occurrence(alike.index(effect) + 1, effect.arrival.series)
    return Occurrence(0)


def _check_exists(boundary: Boundary, runs: Sequence[Run], saves: Sequence[Saves]) -> None:
    call, _, nth, glob = boundary
    wanted, there, what = call + 1, max(len(run.steps) for run in runs), "calls that play a step"
    if boundary.kind.of == "effect" and wanted <= there:
        there = max(sum(effect.call == call for effect in run.effects) for run in runs)
        wanted, what = nth, "effects there"
    elif boundary.kind.of == "commit" and wanted <= there:
        there = sum(commit.call == call for commit in steady_commits(runs))
        wanted, what = nth, "commits there"
    elif boundary.kind.of == "save" and wanted <= there:
        there = max(each.tally([glob])[call, glob] for each in saves)
        wanted, what = nth, "saves to such a file there"
    if wanted > there:
        message = f"There is no point {boundary}: the number of the command's {what} is {there}."
        raise UsageError(message, "A run without --at lists the points.")


def choose_saves(
    saves: Sequence[Saves], coverage: Coverage, commits: Sequence[RunCommit] = ()
) -> tuple[list[Boundary], int]:
    """Two thirds go to commits and the conversation's files, as those decide how it resumes."""
    first, second = saves
    paths = ({save.path for save in each.made} for each in saves)
    glob_of = {
        path: glob
        for path, glob in globs.generalise(*paths).items()
        if not coverage.saves_in or globs.is_chosen(path, coverage.saves_in)
    }
    patterns = set(glob_of.values())
    counts = first.tally(patterns) & second.tally(patterns)
    main_globs = {glob for path, glob in glob_of.items() if first.is_state_file(path)}
    if not coverage.saves_in:
        counts.update((commit.call, _NO_FILE) for commit in commits)
        main_globs.add(_NO_FILE)
    main = _in_rounds({key: total for key, total in counts.items() if key[1] in main_globs})
    other = _in_rounds({key: total for key, total in counts.items() if key[1] not in main_globs})
    if coverage.saves is None:
        return main + other, 0
    main_share = max(coverage.saves - coverage.saves // 3, coverage.saves - len(other))
    chosen = (main[:main_share] + other)[: coverage.saves]
    return chosen, counts.total() - len(chosen)


def _in_rounds(counts: dict[tuple[int, str], int]) -> list[Boundary]:
    """Every save, going round the calls first and then each call's files."""
    by_call = defaultdict(list)
    for (call, glob), total in sorted(counts.items()):
        moment = "committed" if glob == _NO_FILE else "saving"
        by_call[call].append([Boundary(call, moment, nth, glob) for nth in _spread(total)])
    return _interleaved([_interleaved(files) for files in by_call.values()])


def _interleaved(groups: list[list[Boundary]]) -> list[Boundary]:
    return [boundary for boundary in chain(*zip_longest(*groups)) if boundary]


def _spread(total: int) -> Iterator[int]:
    """The numbers from 1 to ``total``, so that any first few lie far apart."""
    yield from dict.fromkeys((1, total))
    gaps = [(1, total)]
    for low, high in gaps:
        middle = (low + high) // 2
        if low < middle < high:
            yield middle
            gaps += (low, middle), (middle, high)
