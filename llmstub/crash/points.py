"""The points at which an agent is harmed, and choosing them from the unharmed runs.

A boundary is something that the agent is about to do, or has just done. A point is a list of
boundaries, with one harm at each. docs/contributing.md says how to add a kind of boundary.
"""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, zip_longest
from typing import Literal, NamedTuple, TypeVar

from llmstub.core.errors import UsageError
from llmstub.core.text import quote, suggest
from llmstub.crash import globs
from llmstub.crash.run import Run, RunCommit
from llmstub.log.effects import REPEATABLE

T = TypeVar("T")

USUAL_SAVES = 30
ALL = sys.maxsize
_NO_FILE = ""  # The glob of a commit.

_CALL = r"start|[0-9]{1,9}"
_AT = re.compile(rf"({_CALL}):(\w+)(?::(?:(.+)#)?([1-9][0-9]{{0,8}}))?", re.DOTALL)

Harm = Literal["kill", "fault", "overlap", "cancel"]


class Moment(NamedTuple):
    """A kind of boundary."""

    of: Literal["call", "effect", "save", "commit"]
    harm: Harm = "kill"
    may_give_up: bool = False
    """A correct agent may end there, with an error and its work undone."""

    @property
    def is_held(self) -> bool:
        """Whether the agent lives on, held at a call or, with a number, before an effect."""
        return self.harm in ("overlap", "cancel")


# They are tried in this order.
MOMENTS = {
    "waiting": Moment("call"),
    "streaming": Moment("call"),
    "answered": Moment("call"),
    "saving": Moment("save"),
    "committed": Moment("commit"),
    "before_effect": Moment("effect"),
    "after_effect": Moment("effect"),
    "cut": Moment("call", "fault"),
    "refused": Moment("call", "fault"),
    "rejected": Moment("call", "fault", may_give_up=True),
    "overlap": Moment("call", "overlap"),
    "cancel": Moment("call", "cancel"),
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

    @property
    def harm(self) -> Harm:
        return self.kind.harm

    @property
    def held_at(self) -> str:
        """The moment at which the agent is stopped."""
        if not self.kind.is_held:
            return self.moment
        return "before_effect" if self.nth else "waiting"

    @property
    def of(self) -> str:
        return MOMENTS[self.held_at].of

    def __str__(self) -> str:
        at = f"{'start' if self.call < 0 else self.call}:{self.moment}"
        if self.glob:
            return f"{at}:{self.glob}#{self.nth}"
        return f"{at}:{self.nth}" if self.nth else at


class Passed(NamedTuple):
    """A boundary that a run came to."""

    call: int
    moment: str
    what: str = ""
    """A save's path in the work folder, a commit's identity or an effect's series."""
    action: str = ""
    """What a save does to its file."""


class Point(tuple[Boundary, ...]):
    def __str__(self) -> str:
        """What ``--at`` takes."""
        return "+".join(map(str, self)) or "unharmed"

    @property
    def label(self) -> str:
        """The same, fit for the name of a stub."""
        label = "_".join(str(each._replace(glob="")) for each in self).replace(":", "-")
        if files := "+".join(each.glob for each in self if each.glob):
            label += "-" + blake2b(files.encode(errors="replace"), digest_size=3).hexdigest()
        return label

    @property
    def watched_lives(self) -> set[int]:
        """Those that end at a save."""
        return {life for life, each in enumerate(self) if each.of == "save"}

    @property
    def may_vary(self) -> bool:
        """What comes between two calls, and which comes first anew, can depend on a race."""
        return len(self) > 1 or any(each.of != "call" for each in self)


UNHARMED = Point()


def parse_point(text: str) -> Point:
    point = Point(map(_parse_boundary, re.split(rf"(?<=\w)\+(?=(?:{_CALL}):|$)", text)))
    if len(point) > 1 and (len(point) > 2 or any(each.harm != "kill" for each in point)):
        message = f"There is no point {quote(text, 100)}: only two kills can make a pair."
        raise UsageError(message, "As in 0:after_effect:1+1:waiting.")
    return point


def _parse_boundary(text: str) -> Boundary:
    found = _AT.fullmatch(text)
    if found and found[2] in MOMENTS:
        call, nth = int(found[1].replace("start", "-1")), int(found[4] or 0)
        boundary = Boundary(call, found[2], nth, found[3] or "")
        if boundary.of in ("effect", "commit") and not boundary.glob:
            return boundary._replace(nth=nth or 1)
        if boundary.of == "save" and boundary.glob:
            return boundary
        if boundary.of == "call" and call >= 0 and not nth:
            return boundary
    moment = [*text.split(":"), ""][1]
    hint = "As in 1:answered, 0:after_effect:1 or 'start:saving:state.json#2'."
    if moment not in MOMENTS:
        hint = f"{suggest(moment, MOMENTS)} {hint}"
    raise UsageError(f"--at must be CALL:MOMENT, not {quote(text, 60)}.", hint)


class Coverage(NamedTuple):
    """Which points are asked for. Each field is a flag."""

    at: Sequence[Point] = ()
    faults: bool = False
    overlap: bool = False
    cancel: bool = False
    twice: bool = False
    pairs: int | None = None
    saves: int = USUAL_SAVES
    saves_in: Sequence[str] = ()

    def has(self, harm: Harm) -> bool:
        if self.at:
            return any(point[0].harm == harm for point in self.at)
        asked = {"fault": self.faults, "overlap": self.overlap, "cancel": self.cancel}
        return asked.get(harm, True)

    @property
    def needs_saves(self) -> bool:
        if any(point.watched_lives for point in self.at):
            return True
        return self.saves != 0 and (self.twice or not self.at)

    def wants_save(self, path: str | None) -> bool:
        """A commit has no path."""
        if self.saves_in:
            return path is not None and globs.is_chosen(path, self.saves_in)
        return self.saves != 0


class Saves(NamedTuple):
    """Those of one unharmed run, among all that it passed."""

    trail: Sequence[Passed] = ()
    files_with_answers: Collection[str] = ()

    @property
    def paths(self) -> set[str]:
        return {each.what for each in self.trail if each.moment == "saving"}

    def is_state_file(self, path: str) -> bool:
        """Whether a file ends up holding an answer, or is the journal or draft of one that does."""
        return _stem(path) in map(_stem, self.files_with_answers)

    def tally(self, patterns: Iterable[str]) -> Counter[tuple[int, str]]:
        """By the call that they follow, and by pattern."""
        made = Counter((each.call, each.what) for each in self.trail if each.moment == "saving")
        counts: Counter[tuple[int, str]] = Counter()
        for (call, path), total in made.items():
            for glob in patterns:
                if globs.matches(glob, path):
                    counts[call, glob] += total
        return counts


def _stem(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return folder, name.lstrip(".").partition(".")[0].removesuffix("-wal").removesuffix("-journal")


def choose(
    runs: Sequence[Run], saves: Sequence[Saves], coverage: Coverage
) -> tuple[list[Point], int]:
    """The points that every unharmed run reaches, and how many saves were left out."""
    if coverage.at:
        for point in coverage.at:
            _check_exists(point[0], runs, saves)
        return list(coverage.at), 0
    at_saves, left_out = choose_saves(saves, coverage, steady_commits(runs))
    boundaries = [*_at_calls(runs, coverage), *_at_effects(runs, coverage), *at_saves]
    order = list(MOMENTS)
    boundaries.sort(key=lambda each: (each.call, order.index(each.moment), each.glob, each.nth))
    return [Point([boundary]) for boundary in boundaries], left_out


def _at_calls(runs: Sequence[Run], coverage: Coverage) -> Iterator[Boundary]:
    for call in range(min(len(run.steps) for run in runs)):
        # A step that fails or hangs by itself has no answer to break or to hold back.
        is_answered = runs[0].steps[call].turn.is_answered
        for moment, kind in MOMENTS.items():
            is_wanted = kind.of == "call" and coverage.has(kind.harm)
            if is_wanted and (is_answered or kind.harm == "kill"):
                yield Boundary(call, moment)


def _at_effects(runs: Sequence[Run], coverage: Coverage) -> Iterator[Boundary]:
    left_in_second = Counter(effect.arrival.series for effect in runs[1].effects)
    since_call: Counter[int] = Counter()
    for effect in runs[0].effects:
        since_call[effect.call] += 1
        left_in_second[effect.arrival.series] -= 1
        for moment, kind in MOMENTS.items():
            is_wanted = kind.of == "effect" or (kind.is_held and coverage.has(kind.harm))
            if is_wanted and left_in_second[effect.arrival.series] >= 0:
                yield Boundary(effect.call, moment, since_call[effect.call])


def steady_commits(runs: Sequence[Run]) -> list[RunCommit]:
    """Those of the first run, but for statements such as a heartbeat, whose number varies."""
    first, second = (Counter(commit.identity for commit in run.commits) for run in runs)
    return [each for each in runs[0].commits if first[each.identity] == second[each.identity]]


def noise_of(runs: Sequence[Run]) -> set[str]:
    """The effects and commits that a recovery does not count, as their number may vary."""
    steady = {commit.identity for commit in steady_commits(runs)}
    varying = {commit.identity for run in runs for commit in run.commits} - steady
    return {REPEATABLE, *varying}


class Occurrence(NamedTuple):
    """A whole run's nth effect of one series, or its nth commit of the same statements, from 1."""

    nth: int
    what: str = ""


def occurrence(boundary: Boundary, runs: Sequence[Run]) -> Occurrence:
    """Where threads race, an effect or commit follows another call in each run. This stays."""
    if boundary.of == "commit":
        commits = steady_commits(runs)
        indexes = [n for n, commit in enumerate(commits) if commit.call == boundary.call]
        *earlier, own = (each.identity for each in commits[: indexes[boundary.nth - 1] + 1])
        return Occurrence(earlier.count(own) + 1, own)
    for run in runs:
        there = [effect for effect in run.effects if effect.call == boundary.call]
        if 0 < boundary.nth <= len(there):
            # Before an effect it is not yet known whether the backend will refuse it.
            passing = run.attempts if boundary.held_at == "before_effect" else run.effects
            effect = there[boundary.nth - 1]
            alike = [each for each in passing if each.arrival.series == effect.arrival.series]
            return Occurrence(alike.index(effect) + 1, effect.arrival.series)
    return Occurrence(0)


def _check_exists(boundary: Boundary, runs: Sequence[Run], saves: Sequence[Saves]) -> None:
    call, _, nth, glob = boundary
    wanted, there, what = call + 1, max(len(run.steps) for run in runs), "calls that play a step"
    if boundary.of == "effect" and wanted <= there:
        there = max(sum(effect.call == call for effect in run.effects) for run in runs)
        wanted, what = nth, "effects there"
    elif boundary.of == "commit" and wanted <= there:
        there = sum(commit.call == call for commit in steady_commits(runs))
        wanted, what = nth, "commits there"
    elif boundary.of == "save" and wanted <= there:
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
    generalised = globs.generalise(first.paths, second.paths)
    glob_of = {path: glob for path, glob in generalised.items() if coverage.wants_save(path)}
    patterns = set(glob_of.values())
    counts = first.tally(patterns) & second.tally(patterns)
    main_globs = {glob for path, glob in glob_of.items() if first.is_state_file(path)}
    if coverage.wants_save(None):
        counts.update((commit.call, _NO_FILE) for commit in commits)
        main_globs.add(_NO_FILE)
    main = _in_rounds({key: total for key, total in counts.items() if key[1] in main_globs})
    other = _in_rounds({key: total for key, total in counts.items() if key[1] not in main_globs})
    main_share = max(coverage.saves - coverage.saves // 3, coverage.saves - len(other))
    chosen = (main[:main_share] + other)[: coverage.saves]
    return chosen, counts.total() - len(chosen)


def _in_rounds(counts: dict[tuple[int, str], int]) -> list[Boundary]:
    """Every save, going round the calls first and then each call's files."""
    by_call = defaultdict(list)
    for (call, glob), total in sorted(counts.items()):
        moment = "committed" if glob == _NO_FILE else "saving"
        by_call[call].append([Boundary(call, moment, nth, glob) for nth in spread(total)])
    return interleaved([interleaved(files) for files in by_call.values()])


def interleaved(groups: Sequence[Sequence[T]]) -> list[T]:
    return [each for each in chain(*zip_longest(*groups)) if each is not None]


def spread(total: int) -> Iterator[int]:
    """The numbers from 1 to ``total``, so that any first few lie far apart."""
    yield from dict.fromkeys((1, total))
    gaps = [(1, total)]
    for low, high in gaps:
        middle = (low + high) // 2
        if low < middle < high:
            yield middle
            gaps += (low, middle), (middle, high)
