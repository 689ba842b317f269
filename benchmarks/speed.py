"""Throughput and start-up beside the peers. They take turns, as a machine's speed drifts."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import bodies
from benchmarks.load import check_answer, load
from benchmarks.servers import LLMSTUB, PEERS, STEPS, Row, Running, pinned, post, running, timed

_ALL = ("llmstub", *PEERS, "floor")
_TURNS = 15
_WARM_UP = 4  # Node needs this many seconds of load to reach its speed.


def throughput(folder: Path) -> Iterator[Row]:
    return _compare(folder, _ALL, _TURNS)


def quick(folder: Path) -> Iterator[Row]:
    return _compare(folder, ("llmstub", "aimock"), turns=3)


def _compare(folder: Path, names: Sequence[str], turns: int) -> Iterator[Row]:
    conversations = {
        "loop": bodies.loop(),
        "loop, streamed": bodies.loop(stream=True),
        "small": [bodies.small()],
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(name, folder)) for name in names}
        for label, calls in conversations.items():
            _load_script(servers["llmstub"])
            for name, server in servers.items():
                # The floor sends the same plain answer whatever it is asked.
                streamed = "streamed" in label and name != "floor"
                check_answer(name, server, calls[-1], streamed)
            load("aimock", servers["aimock"], calls, folder, _WARM_UP)
            rates: dict[str, list[float]] = {name: [] for name in names}
            for _ in range(turns):
                _load_script(servers["llmstub"])
                for name, server in servers.items():
                    rates[name].append(load(name, server, calls, folder))
            pairs = zip(rates["llmstub"], rates["aimock"], strict=True)
            lead = median(ours / theirs for ours, theirs in pairs)
            listed = ", ".join(f"{name} {median(rates[name]):,.0f}" for name in names)
            target, met = ("1× aimock", lead >= 1) if "loop" in label else ("", None)
            yield f"requests a second, {label}", f"{listed}: {lead:.2f}× aimock", target, met


def _load_script(server: Running) -> None:
    """A step that has played before costs less, so each turn gets the script anew."""
    post(server.port, bodies.script(), "/_llmstub/stubs/default", "PUT")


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
