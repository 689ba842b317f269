"""What the pytest plugin costs those who use it, and those who do not."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.servers import Row, pinned, timed

_TESTS = 500
_FILE = """
import pytest

def test_first(llmstub):
    llmstub.load("reply:hi", allow=["script_unplayed"])

@pytest.mark.parametrize("number", range({tests}))
def test_each(number, {fixture}):
    {body}
"""


def _extra(command: list[str], baseline: list[str], folder: Path, turns: int) -> float:
    """In ms. The difference is far smaller than a run's noise, so the order alternates too."""
    differences = []
    for turn in range(turns):
        order = (command, baseline) if turn % 2 else (baseline, command)
        first, second = (timed(pinned(run, 0), folder)[0] for run in order)
        differences.append(first - second if turn % 2 else second - first)
    return 1000 * median(differences)


def cost(folder: Path) -> Iterator[Row]:
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", "temp"]
    pytest += [f"-pno:{other}" for other in ("xdist", "hypothesispytest", "anyio")]
    (folder / "test_bare.py").write_text(_FILE.format(tests=_TESTS, fixture="", body="pass"))
    for label, body in (
        ("the fixture", "pass"),
        ("with a `load`", 'llmstub.load("tool:a", "finish", allow=["script_unplayed"])'),
    ):
        (folder / "test_used.py").write_text(
            _FILE.format(tests=_TESTS, fixture="llmstub", body=body)
        )
        ms = _extra([*pytest, "test_used.py"], [*pytest, "test_bare.py"], folder, 5) / _TESTS
        yield f"a test, {label}", f"{ms:.1f} ms", "5 ms", ms <= 5
    (folder / "test_other.py").write_text("def test_other():\n    assert 1 + 1 == 2\n")
    ms = _extra(
        [*pytest, "test_other.py"], [*pytest, "-p", "no:llmstub", "test_other.py"], folder, 150
    )
    yield "a pytest run that does not use it", f"{ms:.0f} ms", "10 ms", ms <= 10
