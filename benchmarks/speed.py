"""Throughput and start-up beside the peers. They take turns, as a machine's speed drifts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import bodies
from benchmarks.servers import PEERS, Row, load, running

_ALL = ("llmstub", *PEERS, "floor")
_TURNS = 15
_WARM_UP = 4  # Node needs this many seconds of load to reach its speed.


def throughput(folder: Path) -> Iterator[Row]:
    requests = {
        "small": bodies.small(),
        "streamed": bodies.small(stream=True),
        "agent": bodies.agent(),
    }
    with ExitStack() as stack:
        ports = {name: stack.enter_context(running(name, folder)).port for name in _ALL}
        for label, body in requests.items():
            load(ports["aimock"], body, folder, _WARM_UP)
            turns = [
                {name: load(ports[name], body, folder) for name in _ALL} for _ in range(_TURNS)
            ]
            rates = {name: median(turn[name] for turn in turns) for name in _ALL}
            best = max(PEERS, key=rates.__getitem__)
            lead = median(turn["llmstub"] / turn[best] for turn in turns)
            listed = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
            yield (
                f"requests a second, {label}",
                f"{listed}: {lead:.2f}× {best}",
                "2× the fastest peer",
                lead >= 2,
            )
            if label == "small":
                share = median(turn["llmstub"] / turn["floor"] for turn in turns)
                yield "small, against the floor", f"{share:.0%}", "50%", share >= 0.5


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
