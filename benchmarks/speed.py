"""Throughput and start-up beside the peers. They take turns, as a machine's speed drifts."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import bodies
from benchmarks.load import check_answer, load
from benchmarks.servers import LLMSTUB, PEERS, STEPS, Row, pinned, running, timed

_ALL = ("llmstub", *PEERS, "floor")
_TURNS = 15
_WARM_UP = 4  # Node needs this many seconds of load to reach its speed.
_LEAD = 1.5


def throughput(folder: Path) -> Iterator[Row]:
    return _compare(folder, _ALL, _TURNS)


def quick(folder: Path) -> Iterator[Row]:
    return _compare(folder, ("llmstub", "aimock"), turns=3)


def _compare(folder: Path, names: Sequence[str], turns: int) -> Iterator[Row]:
    requests = {
        "small": bodies.small(),
        "streamed": bodies.small(stream=True),
        "agent": bodies.agent(),
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(name, folder)) for name in names}
        for label, body in requests.items():
            for name, server in servers.items():
                # The floor sends the same plain answer whatever it is asked.
                check_answer(name, server, body, streamed=label == "streamed" and name != "floor")
            load("aimock", servers["aimock"], body, folder, _WARM_UP)
            rates: dict[str, list[float]] = {name: [] for name in names}
            for _ in range(turns):
                for name, server in servers.items():
                    rates[name].append(load(name, server, body, folder))
            pairs = zip(rates["llmstub"], rates["aimock"], strict=True)
            lead = median(ours / theirs for ours, theirs in pairs)
            listed = ", ".join(f"{name} {median(rates[name]):,.0f}" for name in names)
            result = f"{listed}: {lead:.2f}× aimock"
            yield f"requests a second, {label}", result, f"{_LEAD}× aimock", lead >= _LEAD


def start(folder: Path) -> Iterator[Row]:
    times: dict[str, list[float]] = {name: [] for name in _ALL}
    for _ in range(_TURNS):
        for name in _ALL:
            with running(name, folder) as server:
                times[name].append(server.start * 1000)
    took = {name: median(times[name]) for name in _ALL}
    ratio = median(
        ours / floor for ours, floor in zip(times["llmstub"], times["floor"], strict=True)
    )
    yield (
        "start to first answer, ms",
        ", ".join(f"{name} {ms:.0f}" for name, ms in took.items()) + f": {ratio:.2f}× the floor",
        "before every Python peer; 2× the floor",
        ratio <= 2 and took["llmstub"] < min(took["llmock"], took["fakellm"]),
    )


def detach(folder: Path) -> Iterator[Row]:
    """What a shell script waits for: the command returns once the server listens."""
    serve = pinned([LLMSTUB, "serve", "--detach", "--port", "0", *STEPS], 0)
    times = []
    for _ in range(_TURNS):
        try:
            seconds, _ = timed(serve, folder)
            times.append(seconds * 1000)
        finally:
            subprocess.run([LLMSTUB, "stop"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    yield "`serve --detach`, until it returns", f"{median(times):.0f} ms", "", None
