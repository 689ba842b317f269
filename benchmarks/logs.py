"""Reading and resuming logs, short and of 1 GB."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

from benchmarks import bodies
from benchmarks.servers import LLMSTUB, Row, peak_megabytes, post, running, timed

_RARE = {
    "Latin": "A restart occurred",
    "Cyrillic": "произошёл перезапуск",
    "Chinese": "发生了重启",
    "emoji": "💥🔁",
}
# Every line has text in each script, so that no search is easy for want of similar bytes.
_USUAL = "hello, mend the build. Почини сборку, пожалуйста. 请修复构建。🙂"


def _write_gigabyte(folder: Path) -> Path:
    log = folder / ".llmstub/default.jsonl"
    with running("llmstub", folder) as server:
        usual = bodies.agent(task=_USUAL)
        while log.stat().st_size < 10**9:
            post(server.port, bodies.fresh(usual))
        post(server.port, bodies.agent(task=" ".join(_RARE.values())))
    os.sync()
    return log


def read(folder: Path) -> Iterator[Row]:
    command = [LLMSTUB, "sink", "read", "--contains"]
    with running("llmstub", folder):
        pass
    pairs = [
        (timed([*command, "hello"], folder)[0], timed([sys.executable, "-c", "pass"], folder)[0])
        for _ in range(21)
    ]
    ours, bare = map(median, zip(*pairs, strict=True))
    result = f"{ours * 1000:.0f} ms, {ours / bare:.1f}× `python -c pass`"
    yield "`sink read`, short log", result, "4×", ours <= 4 * bare
    log = _write_gigabyte(folder)
    for label, text in {**_RARE, "text in every line": "mend the build"}.items():
        runs = [
            (timed([*command, text], folder), timed(["grep", "-cF", text, str(log)], folder))
            for _ in range(5)
        ]
        assert all(json.loads(ours[1])["requests"] == int(grep[1]) > 0 for ours, grep in runs)
        ours, grep = (median(run[side][0] for run in runs) for side in (0, 1))
        peak = peak_megabytes([*command, text], folder)
        result = f"{ours:.2f} s, {ours / grep:.1f}× `grep -cF`, {peak:.0f} MB"
        yield f"`--contains`, 1 GB, {label}", result, "3×, 60 MB", ours <= 3 * grep and peak < 60


def resume(folder: Path) -> Iterator[Row]:
    times: dict[Path, list[float]] = {folder / "large": [], folder / "empty": []}
    for place in times:
        place.mkdir()
    _write_gigabyte(folder / "large")
    with running("llmstub", folder / "empty"):
        pass  # Both then resume the same script.
    for _ in range(22):
        for place, taken in times.items():
            with running("llmstub", place, ["--resume"]) as server:
                taken.append(server.start * 1000)
    large, empty = (median(taken[1:]) for taken in times.values())
    result = f"{large:.0f} ms; {empty:.0f} ms on an empty one"
    yield "start with `--resume`, 1 GB", result, "the same, within 5%", large <= 1.05 * empty


def report(folder: Path) -> Iterator[Row]:
    with running("llmstub", folder) as server:
        for turn in range(1000):
            post(server.port, bodies.agent(turn, lines=2))
    seconds, _ = timed([LLMSTUB, "sink", "report", "--out", "page.html"], folder)
    sizes = [
        (folder / name).stat().st_size / 1e6 for name in (".llmstub/default.jsonl", "page.html")
    ]
    result = f"{seconds:.1f} s; a log of {sizes[0]:.0f} MB makes a page of {sizes[1]:.1f} MB"
    yield "`sink report`, one conversation of 1,000 calls", result, "", None


def live_page(folder: Path) -> Iterator[Row]:
    """The log is copied from one real line, as 200,000 real calls would take minutes."""
    log = folder / ".llmstub/default.jsonl"
    with running("llmstub", folder):
        pass
    line = log.read_bytes()
    log.write_bytes(b"".join(line.replace(b'"call":0,', b'"call":%d,' % n) for n in range(200_000)))
    with running("llmstub", folder) as server, ThreadPoolExecutor(1) as pool:
        url = f"http://127.0.0.1:{server.port}/_llmstub/stubs/default/trace?seen="

        def poll(seen: str) -> str:
            with build_opener(ProxyHandler({})).open(url + seen) as answer:
                return str(json.load(answer)["live"]["seen"])

        seen, stalls = "", []
        for _ in range(21):
            polling, slowest = pool.submit(poll, seen), 0.0
            while not (slowest and polling.done()):
                began = time.perf_counter()
                post(server.port, bodies.fresh(bodies.small()))
                slowest = max(slowest, time.perf_counter() - began)
            seen = polling.result()
            stalls.append(slowest * 1000)
    result = f"{median(stalls[1:]):.0f} ms in a poll; {stalls[0]:.0f} ms while it opens"
    yield "the slowest call beside the live page, 200,000 calls", result, "", None
