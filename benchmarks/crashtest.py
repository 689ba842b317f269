"""What a crash test costs beyond the agent's own time, and what ``--jobs`` saves."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from subprocess import PIPE
from typing import NamedTuple

from benchmarks.servers import LLMSTUB, Row, running

_AGENT = [sys.executable, str(Path(__file__).with_name("agent.py"))]
_TURNS = 5


class _Test(NamedTuple):
    seconds: float
    points: int
    unharmed: float
    """The seconds of its second unharmed run, as the first also warms llmstub up."""
    point: float
    """The seconds from then until the last verdict."""


def _script(folder: Path, tool_calls: int) -> list[str]:
    step = {"tool": "terminal", "args": {"command": "make"}, "repeat": tool_calls}
    file = folder / "script.json"
    steps = [step, "reply:A header is missing."]
    file.write_text(json.dumps({"advance": "turn", "steps": steps, "effects": {}}))
    return ["--script", str(file)]


def _crashtest(folder: Path, options: list[str], tool_calls: int = 2, wait: float = 0) -> _Test:
    script = _script(folder, tool_calls)
    command = [LLMSTUB, "crashtest", *script, *options, "--", *_AGENT, str(wait)]
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=empty, stdout=PIPE, stderr=PIPE, text=True) as test:
            assert test.stdout and test.stderr
            said = [(time.perf_counter(), line) for line in test.stderr]
            result = json.load(test.stdout)
        seconds = time.perf_counter() - began
    if test.returncode or result["not_reached"]:
        raise SystemExit(f"The crash test did not pass every point.\n{result.get('error')}")
    runs = [(at, found[1]) for at, line in said if (found := re.search(r"ok \(([\d.]+) s", line))]
    return _Test(seconds, len(result["points"]), float(runs[1][1]), runs[-1][0] - runs[1][0])


def _agent_alone(folder: Path) -> float:
    """Its share of a point: two starts, which between them do the task once."""
    times = []
    with running("llmstub", folder, [*_script(folder, 2), "--fresh"]) as server:
        url = f"http://127.0.0.1:{server.port}/v1"
        for _ in range(15):
            work = tempfile.mkdtemp(dir=folder)
            env = {**os.environ, "OPENAI_BASE_URL": url, "LLMSTUB_WORKDIR": work}
            began = time.perf_counter()
            for _ in range(2):
                subprocess.run([*_AGENT, "0"], env=env, check=True)
            times.append(time.perf_counter() - began)
    return median(times)


def _point(folder: Path) -> Row:
    """Taking away a test of one point takes away the start and the unharmed runs."""
    costs = []
    for _ in range(_TURNS):
        whole = _crashtest(folder, ["--delay", "0"])
        one = _crashtest(folder, ["--delay", "0", "--at", "0:saving:journal.jsonl#1"])
        costs.append((whole.seconds - one.seconds) / (whole.points - 1) - _agent_alone(folder))
    ms = 1000 * median(costs)
    met = ms <= 50 if ms > 0 else None  # On a busy machine the difference is only noise.
    return "`crashtest`, a point beyond `--delay` and the agent", f"{ms:.0f} ms", "50 ms", met


def _watching(folder: Path) -> Row:
    """The unharmed runs are watched only if a saving point is asked for."""
    points = ("0:saving:journal.jsonl#1", "0:waiting")
    pairs = [
        [_crashtest(folder, ["--at", point], tool_calls=100).unharmed for point in points]
        for _ in range(3 * _TURNS)
    ]
    more = median(watched / plain for watched, plain in pairs) - 1
    result = f"{more:+.0%}, on {median(plain for _, plain in pairs):.2f} s for 100 tool calls"
    return "`crashtest`, an agent whose saves are watched", result, "a third", more <= 1 / 3


def _jobs(folder: Path) -> Row:
    one, two = (_crashtest(folder, ["--jobs", jobs], wait=0.3) for jobs in "12")
    share = two.seconds / one.seconds
    result = f"{share:.0%} of {one.seconds:.0f} s, for {one.points} points"
    return "`crashtest --jobs 2`, an agent that mostly waits", result, "65%", share <= 0.65


def _long_script(folder: Path) -> Row:
    """The first point plays every step after its kill, so it has the most to judge."""

    def seconds(steps: int) -> float:
        tests = [_crashtest(folder, ["--at", "0:waiting"], steps - 1) for _ in range(_TURNS)]
        return median(test.point for test in tests)

    short, long = seconds(10), seconds(100)
    result = f"{long:.2f} s, {long / short:.1f}× one of 10 steps"
    return "`crashtest`, a point of a 100-step script", result, "5×", long <= 5 * short


def cost(folder: Path) -> Iterator[Row]:
    for measure in (_point, _long_script, _watching, _jobs):
        yield measure(folder)
