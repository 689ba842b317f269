"""Starting llmstub, its peers and the floor, and timing commands. Loopback only."""

from __future__ import annotations

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import bodies

Row = tuple[str, str, str, bool | None]

PEERS = ("aimock", "llmock", "fakellm")
LLMSTUB = str(Path(sys.executable).with_name("llmstub"))
PATH = "/v1/chat/completions"
# Every call spends a step, as an agent's does, and no benchmark reaches the end.
_STEP = {"tool": bodies.TOOL, "args": bodies.arguments(0), "repeat": 10**8}
STEPS = ["--step", json.dumps(_STEP), "--step", "finish"]

_HERE = Path(__file__).parent
_INSTALLED = _HERE / ".peers"
_CALL = {"name": bodies.TOOL, "arguments": bodies.arguments(0)}
_CORES = sorted(os.sched_getaffinity(0))


class Running(NamedTuple):
    process: psutil.Popen
    port: int
    start: float
    """Seconds from starting the process to its first answer."""

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def _install(name: str) -> None:
    venv = _INSTALLED / "venv"
    commands: list[list[object]]
    if name == "aimock":
        done = _INSTALLED / "node_modules/.bin/llmock"
        commands = [
            ["npm", "install", "--silent", "--prefix", _INSTALLED, "@copilotkit/aimock@1.44"]
        ]
    else:
        done = venv / "bin/llmock"
        packages = ("llmock==0.2.2", "fakellm==0.3.5", "uvloop", "httptools")
        commands = [
            [sys.executable, "-m", "venv", venv],
            [venv / "bin/pip", "install", "-q", *packages],
        ]
    if not done.exists():
        _INSTALLED.mkdir(exist_ok=True)
        for command in commands:
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)


def _command(name: str, folder: Path, port: int) -> list[str]:
    if name in PEERS:
        _install(name)
    call = {"name": bodies.TOOL, "arguments": json.dumps(bodies.arguments(0))}
    fixtures = {"fixtures": [{"match": {}, "response": {"toolCalls": [call]}}]}
    (folder / "fixtures.json").write_text(json.dumps(fixtures))
    rule = {
        "name": "all",
        "when": {"messages_contain": "hello"},
        "respond": {"tool_calls": [_CALL]},
    }
    (folder / "fakellm.yaml").write_text(json.dumps({"version": 1, "rules": [rule]}))
    quiet = ["--log-level", "critical"]
    uvicorn = ["-m", "uvicorn", *quiet, "--no-access-log"]
    bare = ["--no-server-header", "--no-date-header", "--no-proxy-headers", "--lifespan", "off"]
    commands: dict[str, list[object]] = {
        "llmstub": [LLMSTUB, "serve", "--quiet", *STEPS],
        "floor": [sys.executable, *uvicorn, *bare, "--app-dir", _HERE, "floor:app"],
        "aimock": [
            _INSTALLED / "node_modules/.bin/llmock",
            "-f",
            "fixtures.json",
            "--log-level",
            "silent",
        ],
        "llmock": [_INSTALLED / "venv/bin/llmock", "serve", *quiet],
        "fakellm": [_INSTALLED / "venv/bin/python", *uvicorn, "fakellm.server:app"],
    }
    return [*map(str, commands[name]), "--host", "127.0.0.1", "--port", str(port)]


@contextmanager
def running(name: str, folder: Path, options: Sequence[str] = ()) -> Iterator[Running]:
    """``options`` are llmstub's, in place of the usual script."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = [LLMSTUB, "serve", "--quiet", "--port", str(port), *options]
    command = own if options else _command(name, folder, port)
    env = {**os.environ, "FAKELLM_CONFIG": "fakellm.yaml"}
    began = time.perf_counter()
    process = psutil.Popen(pinned(command, 0), cwd=folder, env=env, stdout=subprocess.DEVNULL)
    try:
        while not _answers(port):
            if process.poll() is not None or time.perf_counter() - began > 60:
                raise SystemExit(f"{name} did not start.")
            time.sleep(0.002)
        took = time.perf_counter() - began
        if name == "llmock":
            # It takes its script over HTTP. Without one, it answers a tool's result with text.
            script = {"behaviors": [{"type": "reply", "tool_calls": [_CALL], "times": None}]}
            post(port, bodies.encoded(script), "/_llmock/scenario")
        yield Running(process, port, took)
    finally:
        process.kill()
        process.wait()


def pinned(command: Sequence[str], core: int) -> list[str]:
    return ["taskset", "-c", str(_CORES[core]), *command]


def _answers(port: int) -> bool:
    try:
        post(port, bodies.fresh(bodies.small()))
    except ConnectionError:
        return False
    return True


def post(port: int, body: bytes, path: str = PATH, method: str = "POST") -> bytes:
    """Returns the answer's body. Any status but 2xx ends the benchmark."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, {"content-type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
    if response.status // 100 != 2:
        raise SystemExit(f"The server on port {port} answered {response.status}: {answer!r}")
    return answer


def timed(command: Sequence[str], folder: Path) -> tuple[float, bytes]:
    """Seconds and output."""
    began = time.perf_counter()
    said = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - began, said


def peak_megabytes(command: Sequence[str], folder: Path) -> float:
    """Through a small process, because a child's peak starts at its parent's size."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(timed([sys.executable, "-c", measure, *command], folder)[1]) / 1000
