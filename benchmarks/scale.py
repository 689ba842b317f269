"""Memory over many calls, many calls at once, and large inputs."""

from __future__ import annotations

import json
import resource
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benchmarks import bodies
from benchmarks.servers import LLMSTUB, PATH, Row, peak_megabytes, post, running, timed

_HANGS = 10_000


def memory(folder: Path) -> Iterator[Row]:
    """Each call is a new step, half of them to Responses, so no cache can hide growth."""
    responses = bodies.encoded({"model": "m", "input": f"hello {bodies.ID}"})
    calls = [(PATH, bodies.small()), ("/v1/responses", responses)]
    sizes = []
    with (
        running("llmstub", folder) as server,
        closing(HTTPConnection("127.0.0.1", server.port)) as connection,
    ):
        for number in range(1, 200_001):
            path, body = calls[number % 2]
            connection.request("POST", path, bodies.fresh(body))
            connection.getresponse().read()
            if number in (20_000, 200_000):
                sizes.append(server.megabytes())
    result = f"{sizes[1]:.1f} MB; {sizes[0]:.1f} MB after 20,000"
    yield "memory after 200,000 calls", result, "within 10%", sizes[1] <= 1.1 * sizes[0]


def hangs(folder: Path) -> Iterator[Row]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2 * _HANGS), hard))
    kinds = {"before the answer": ({}, False), "inside a stream": ({"after": 1}, True)}
    for label, (more, stream) in kinds.items():
        rule = {"when": {"model": "slow"}, "reply": "one two", "hang": 300, **more}
        (folder / "script.json").write_text(json.dumps({"steps": ["reply:hi"], "rules": [rule]}))
        body = bodies.encoded(json.loads(bodies.agent()) | {"model": "slow", "stream": stream})
        request = b"POST %b HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (
            PATH.encode(),
            len(body),
            body,
        )
        with ExitStack() as stack:
            options = ["--script", "script.json", "--fresh"]
            server = stack.enter_context(running("llmstub", folder, options))
            for _ in range(_HANGS):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                client.sendall(bodies.fresh(request))
            wanted = ["--model", "slow", "--expect-min", str(_HANGS), "--wait", "60"]
            logged = json.loads(timed([LLMSTUB, "sink", "read", *wanted], folder)[1])["requests"]
            ms, size = _latency(server.port, bodies.small()), server.megabytes()
        result = f"{logged:,} logged, {size:.0f} MB, a new call takes {ms:.1f} ms"
        yield f"10,000 calls of 33 kB hanging {label}", result, "300 MB", size < 300 and ms < 100


def _latency(port: int, body: bytes) -> float:
    times = []
    for _ in range(5):
        request = bodies.fresh(body)
        began = time.perf_counter()
        post(port, request)
        times.append((time.perf_counter() - began) * 1000)
    return median(times)


def sizes(folder: Path) -> Iterator[Row]:
    measured = []
    for exchanges in (200, 2000, 20_000):
        with running("llmstub", folder) as server:
            ms = _latency(server.port, body := bodies.agent(exchanges))
            peak = server.peak_megabytes()
        measured.append(f"{len(body) / 1e6:.1f} MB: {ms:.0f} ms, {peak:.0f} MB")
    yield "one request: time, peak memory", "; ".join(measured), "in step", None
    measured = []
    for steps in (100, 1000, 10_000):
        (folder / "long.yaml").write_text(
            "- {tool: search, args: {query: a few words}}\n" * steps + "- finish\n"
        )
        lint = [LLMSTUB, "lint", "long.yaml"]
        seconds, peak = timed(lint, folder)[0], peak_megabytes(lint, folder)
        measured.append(f"{steps:,} steps: {seconds:.2f} s, {peak:.0f} MB")
    yield "loading a YAML script", "; ".join(measured), "in step", None
