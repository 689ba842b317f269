"""Putting load on a server with wrk, and making sure that it answers with tool calls."""

from __future__ import annotations

import itertools
import json
import resource
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import bodies
from benchmarks.servers import PATH, Running, pinned, post, timed

_SCRIPT = Path(__file__).with_name("load.lua")
# Each run's number is part of its ids, so that no run repeats the requests of another.
_RUNS = itertools.count(1)


def check_answer(name: str, server: Running, body: bytes, streamed: bool) -> None:
    """Reads one answer in full, which load.lua has no time for, and demands the scripted call."""
    answer = post(server.port, bodies.fresh(body))
    try:
        call = _tool_call(answer, streamed)
    except (ValueError, LookupError):
        call = None
    if call != (bodies.TOOL, bodies.arguments(0)):
        raise SystemExit(f"{name} did not answer with the scripted tool call: {answer!r}")


def _tool_call(answer: bytes, streamed: bool) -> tuple[str, object]:
    if streamed:
        events = [line[6:] for line in answer.splitlines() if line.startswith(b"data: {")]
        parts = [choice["delta"] for event in events for choice in json.loads(event)["choices"]]
    else:
        parts = [json.loads(answer)["choices"][0]["message"]]
    name = arguments = ""
    for part in parts:
        for call in part.get("tool_calls") or []:
            name += call["function"].get("name") or ""
            arguments += call["function"].get("arguments") or ""
    return name, json.loads(arguments)


def load(
    name: str, server: Running, calls: Sequence[bytes], folder: Path, seconds: int = 1
) -> float:
    """Requests a second, with 32 connections, from another core than the server's."""
    if not shutil.which("wrk"):
        raise SystemExit("This needs wrk on the PATH.")
    (folder / "bodies").write_bytes(b"".join(body + b"\n" for body in calls))
    wrk = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", str(_SCRIPT)]
    for header, value in bodies.HEADERS.items():
        wrk += ["-H", f"{header}: {value}"]
    wrk += [f"http://127.0.0.1:{server.port}{PATH}", "--", "bodies", bodies.ID, str(next(_RUNS))]
    used_before = _child_cpu_seconds()
    _, output = timed(pinned(wrk, -1), folder)
    used = _child_cpu_seconds() - used_before
    counts = json.loads(output.splitlines()[-1])
    if counts["wrong"] or counts["broken"] or not counts["answers"]:
        raise SystemExit(
            f"{name} failed under load: {counts['wrong']} of {counts['answers']} answers were not "
            f"a tool call with status 200, and {counts['broken']} connections broke."
        )
    if used > 0.95 * counts["seconds"]:
        print(f"wrk filled its own core, so {name} may be faster than measured.", file=sys.stderr)
    _wait_until_idle(server)
    return float(counts["answers"] / counts["seconds"])


def _child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _wait_until_idle(server: Running) -> None:
    """A slow server is still at work when wrk leaves, on the core that the next one needs."""
    for _ in range(100):
        before = server.process.cpu_times()
        time.sleep(0.05)
        if server.process.cpu_times() == before:
            return
