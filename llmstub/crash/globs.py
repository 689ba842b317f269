"""Names for files that are the same from run to run, though real names hold clocks and ids."""

import os
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import takewhile

_TOKENS = re.compile(r"tmp|[^\W_]+|.", re.DOTALL)
_CLOCK = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T_ -][0-9:-]+)?|[0-9]{6,}")


def matches(glob: str, path: str) -> bool:
    """A ``*`` stands for any part of one name, and nothing else is special."""
    return re.fullmatch("[^/]*".join(map(re.escape, glob.split("*"))), path) is not None


def is_chosen(path: str, patterns: Iterable[str]) -> bool:
    """Whether a user's shell pattern fits a path, its last name or a folder that holds it."""
    return any(
        fnmatchcase(path, pattern)
        or fnmatchcase(os.path.basename(path), pattern)
        or fnmatchcase(path, f"{pattern.rstrip('/')}/*")
        for pattern in patterns
    )


def generalise(paths: Collection[str], other_run: Collection[str]) -> dict[str, str]:
    """A glob for each path, with a ``*`` for any clock, and for what differs in the other run."""
    return {path: _CLOCK.sub("*", glob) for path, glob in in_common(paths, other_run).items()}


def in_common(paths: Collection[str], other_run: Collection[str]) -> dict[str, str]:
    """A glob for each path, with a ``*`` only for what differs in the other run."""
    own = [path.split("/") for path in paths]
    others = [path.split("/") for path in other_run]
    return {path: _glob(path.split("/"), own, others) for path in paths}


def _glob(names: list[str], own: list[list[str]], others: list[list[str]]) -> str:
    glob = []
    own = [path for path in own if len(path) == len(names)]
    others = [path for path in others if len(path) == len(names)]
    for depth, name in enumerate(names):
        theirs = {path[depth] for path in others}
        pattern = name
        if name not in theirs:
            only_theirs = sorted(theirs - {path[depth] for path in own})
            pattern = max((_common(name, other) for other in only_theirs), key=len, default=name)
        glob.append(pattern)
        own = [path for path in own if matches(pattern, path[depth])]
        others = [path for path in others if matches(pattern, path[depth])]
    return "/".join(glob)


def _common(name: str, other: str) -> str:
    """What two names begin and end with, short of any digits, which may agree by chance."""

    def shared(ours: list[str], theirs: list[str]) -> list[str]:
        same = takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))
        return list(takewhile(lambda token: not re.search("[0-9]", token), (a for a, _ in same)))

    ours, theirs = _TOKENS.findall(name), _TOKENS.findall(other)
    start = shared(ours, theirs)
    end = shared(ours[len(start) :][::-1], theirs[len(start) :][::-1])
    return f"{''.join(start)}*{''.join(reversed(end))}"
