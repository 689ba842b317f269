"""Choosing the points of ``--twice``: a kill, and another in the recovery from it.

There are far more pairs than there is time for, and most run the same code. So a second kill is
known by its gap: what the recovery did last, and what it is about to do. Each gap is tried once
before any is tried again, and first those that the unharmed run never has, as a recovery's own code
makes them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from llmstub.crash import globs
from llmstub.crash.points import Boundary, Coverage, Passed, Point, Saves, interleaved, spread


class _Deed(NamedTuple):
    """What an agent does at a boundary, in terms that are the same in every run."""

    moment: str = "start"
    what: str = ""
    action: str = ""


_Gap = tuple[_Deed, _Deed]


def recovery(trail: Sequence[Passed]) -> list[Passed]:
    """The start of a life's trail, up to its first answer."""
    for index, each in enumerate(trail):
        if each.moment == "waiting":
            return [*trail[: index + 1], each._replace(moment="streaming")]
    return list(trail)


def boundaries_of(trail: Sequence[Passed], glob_of: Mapping[str, str] = {}) -> Iterator[Boundary]:
    """A recovery's own names for them. It counts from its start, and not from a call."""
    passed: Counter[str] = Counter()
    saved: Counter[str] = Counter()
    for call, moment, what, _ in trail:
        if moment == "saving":
            saved[what] += 1
            glob = glob_of.get(what, what)
            nth = sum(total for path, total in saved.items() if globs.matches(glob, path))
            yield Boundary(call, moment, nth, glob)
        else:
            passed[moment] += 1
            boundary = Boundary(call, moment)
            yield boundary if boundary.of == "call" else boundary._replace(nth=passed[moment])


def choose_pairs(
    recoveries: dict[Boundary, list[Passed]], saves: Saves, coverage: Coverage
) -> list[Point]:
    """Every pair, the most promising first. ``saves`` are those of the first unharmed run."""
    glob_of = _globs([saves.paths, *(Saves(trail).paths for trail in recoveries.values())])
    usual = set(_gaps(saves.trail, glob_of))
    main: dict[_Gap, list[Point]] = defaultdict(list)
    other: dict[_Gap, list[Point]] = defaultdict(list)
    for first, trail in recoveries.items():
        rows = zip(trail, boundaries_of(trail, glob_of), _gaps(trail, glob_of), strict=True)
        for passed, second, gap in rows:
            is_save = second.of in ("save", "commit")
            if not is_save or coverage.wants_save(passed.what if second.glob else None):
                is_main = not second.glob or saves.is_state_file(passed.what)
                (main if is_main else other)[gap].append(Point([first, second]))
    main_pairs, other_pairs = _gap_by_gap(main, usual), _gap_by_gap(other, usual)
    return interleaved([main_pairs[::2], main_pairs[1::2], other_pairs])


def _globs(runs: list[set[str]]) -> dict[str, str]:
    """A glob for each path. One that no two runs share is compared with the latest such before."""
    runs_with = Counter(path for paths in runs for path in paths)
    steady = {path for path, total in runs_with.items() if total > 1}
    glob_of = globs.generalise(steady, steady)
    own = [paths - steady for paths in runs if paths - steady]
    for index, paths in enumerate(own):
        glob_of |= globs.generalise(paths, own[index - 1])
    return glob_of


def _gaps(trail: Sequence[Passed], glob_of: Mapping[str, str]) -> Iterator[_Gap]:
    deeds = (_Deed(each.moment, glob_of.get(each.what, each.what), each.action) for each in trail)
    return pairwise((_Deed(), *deeds))


def _gap_by_gap(by_gap: Mapping[_Gap, list[Point]], usual: set[_Gap]) -> list[Point]:
    """One pair of each gap, then another, and so on. A round takes turns among the first kills."""
    rounds: dict[tuple[int, bool], dict[Boundary, list[Point]]] = defaultdict(dict)
    for gap in sorted(by_gap, key=lambda gap: gap[1].moment != "waiting"):
        for number, pair in enumerate(_from_the_middle(by_gap[gap])):
            rounds[number, _is_dull(gap, usual)].setdefault(pair[0], []).append(pair)
    pairs = []
    for _, by_first in sorted(rounds.items()):
        # A kill before any call leaves the least to recover.
        firsts = sorted(by_first, key=lambda first: first.call < 0)
        pairs += interleaved([by_first[first] for first in firsts])
    return pairs


def _is_dull(gap: _Gap, usual: set[_Gap]) -> bool:
    """A life that has done nothing yet leaves what the first kill left.

    But by its first call it may have done much that llmstub does not see, such as take a lock.
    """
    before, after = gap
    if after.moment == "waiting":
        return gap in usual
    return gap in usual or before == _Deed() or after.moment == "streaming"


def _from_the_middle(pairs: list[Point]) -> list[Point]:
    """A recovery at either end of a run has the least to lose."""
    order = list(spread(len(pairs)))
    return [pairs[nth - 1] for nth in order[2:] + order[:2][::-1]]
