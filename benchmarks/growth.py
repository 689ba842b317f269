"""Large answers, logs and recordings, each at a size and at ten times that size."""

from __future__ import annotations

import gzip
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from benchmarks import bodies
from benchmarks.servers import LLMSTUB, PATH, Row, peak_megabytes, post, running, timed

_MOST_MB = 150
_MOST_TIMES = 12

# This plays a conversation in a Stub, and prints how long the last statement took.
_IN_A_STUB = """
import contextlib, sys, time
from benchmarks import bodies
from benchmarks.servers import post
from llmstub import Stub
stub = Stub("reply:hi")
for turn in range({calls}):
    post(int(stub.url.rpartition(":")[2]), bodies.agent(turn * {turns}, lines=2))
began = time.perf_counter()
with contextlib.suppress(AssertionError):
    {statement}
print(time.perf_counter() - began)
stub.close()
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _one_call(folder: Path, path: str, body: bytes, step: str, **headers: str) -> Cost:
    """The peak is the server's."""
    (folder / "script.json").write_text(json.dumps([step]))
    with (
        running("llmstub", folder, ["--script", "script.json", "--fresh"]) as server,
        closing(HTTPConnection("127.0.0.1", server.port, timeout=300)) as connection,
    ):
        began = time.perf_counter()
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        while response.read(1 << 20):
            pass
        return Cost(time.perf_counter() - began, server.peak_megabytes())


def _many_choices(folder: Path, scale: int) -> Cost:
    body = bodies.encoded(json.loads(bodies.small()) | {"stream": True, "n": 128})
    return _one_call(folder, PATH, body, "reply:" + "word " * 600 * scale)


def _embeddings(folder: Path, scale: int) -> Cost:
    texts = [f"passage number {number} of the handbook" for number in range(2048 * scale // 10)]
    body = bodies.encoded({"model": "m", "input": texts, "dimensions": 8192})
    return _one_call(folder, "/v1/embeddings", body, "reply:hi")


def _packed_zeros(folder: Path, scale: int) -> Cost:
    body = gzip.compress(bytes(6_300_000 * scale))
    return _one_call(folder, PATH, body, "reply:hi", **{"content-encoding": "gzip"})


def _reversed_results(folder: Path, scale: int) -> Cost:
    ids = [f"call_{number}" for number in range(2000 * scale)]
    function = {"name": bodies.TOOL, "arguments": "{}"}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    results = [{"role": "tool", "tool_call_id": call_id, "content": "ok"} for call_id in ids]
    messages = [{"role": "assistant", "tool_calls": calls}, *reversed(results)]
    return _one_call(folder, PATH, bodies.encoded({"model": "m", "messages": messages}), "reply:hi")


def _in_a_stub(statement: str, calls: int, turns: int) -> Cost:
    """``turns`` is how much the conversation grows with each call."""
    program = _IN_A_STUB.format(statement=statement, calls=calls, turns=turns)
    command, root = [sys.executable, "-c", program], Path(__file__).parent.parent
    return Cost(float(timed(command, root)[1]), peak_megabytes(command, root))


# A log grows with the square of its conversation, so these calls make ten times the bytes.
_CALLS = {1: 316, 10: 1000}


def _closing(folder: Path, scale: int) -> Cost:
    return _in_a_stub("stub.close(); stub.check()", _CALLS[scale], 1)


def _failing_wait(folder: Path, scale: int) -> Cost:
    return _in_a_stub("stub.wait_for(contains='A restart occurred', timeout=0)", _CALLS[scale], 1)


def _diff_all(folder: Path, scale: int) -> Cost:
    with running("llmstub", folder, ["--step", "reply:hi", "--fresh"]) as server:
        for turn in range(_CALLS[scale] * 7 // 10):
            post(server.port, bodies.agent(turn, lines=2))
    command = [LLMSTUB, "sink", "diff", "--all", "--json"]
    return Cost(timed(command, folder)[0], peak_megabytes(command, folder))


def _recording(folder: Path, scale: int) -> Cost:
    with running("llmstub", folder, ["--step", "reply:" + "word " * 400, "--fresh"]) as upstream:
        command = [LLMSTUB, "record", "--name", "taped", "--quiet", "--force", "--port", "0"]
        command += ["--upstream", f"http://127.0.0.1:{upstream.port}"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as recorder:
            assert recorder.stdout
            port = int(json.loads(recorder.stdout.readline())["url"].rpartition(":")[2])
            began = time.perf_counter()
            for _ in range(100 * scale):
                post(port, bodies.fresh(bodies.small()))
            seconds = time.perf_counter() - began
            written = Path(f"/proc/{recorder.pid}/io").read_text().partition("wchar:")[2].split()[0]
            recorder.terminate()
    return Cost(seconds, int(written) / 1e6)


_CASES: dict[str, Callable[[Path, int], Cost]] = {
    "a reply of 30 kB, streamed with `n=128`": _many_choices,
    "2,048 embeddings of 8,192 dimensions": _embeddings,
    "61 kB of gzipped NULs": _packed_zeros,
    "20,000 tool results in reverse order": _reversed_results,
    "`Stub.close()` and `check()` on a log of 232 MB": _closing,
    "a failing `wait_for` on that log": _failing_wait,
    "`sink diff --all` on 114 MB": _diff_all,
    "`record` of 1,000 calls (megabytes written)": _recording,
}


def tenfold(folder: Path) -> Iterator[Row]:
    for label, case in _CASES.items():
        small, large = case(folder, 1), case(folder, 10)
        times = large.seconds / small.seconds
        result = f"{large.seconds:.2f} s, {times:.1f}× a tenth of it; {large.megabytes:.0f} MB"
        is_met = times <= _MOST_TIMES and large.megabytes < _MOST_MB
        yield label, result, f"{_MOST_TIMES}×, {_MOST_MB} MB", is_met
