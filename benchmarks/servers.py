"""Starting llmstub, its peers and the floor, and putting load on them. Loopback only."""

from __future__ import annotations

import http.client
import json
import os
import re
import shutil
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

_HERE = Path(__file__).parent
_INSTALLED = _HERE / ".peers"
_REPLY = "Hello! How can I help you today?"
_CORES = sorted(os.sched_getaffinity(0))


class Running(NamedTuple):
    process: psutil.Popen
    port: int
    start: float
    """Seconds from starting the process to its first answer."""

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6


def _install_peers() -> None:
    if (done := _INSTALLED / "done").exists():
        return
    python = ("llmock==0.2.2", "fakellm==0.3.5", "uvloop", "httptools")
    _INSTALLED.mkdir(exist_ok=True)
    for command in (
        ["npm", "install", "--silent", "--prefix", _INSTALLED, "@copilotkit/aimock@1.44"],
        [sys.executable, "-m", "venv", _INSTALLED / "venv"],
        [_INSTALLED / "venv/bin/pip", "install", "-q", *python],
    ):
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    done.touch()


def _command(name: str, folder: Path, port: int) -> list[str]:
    if name in PEERS:
        _install_peers()
    fixtures = {"fixtures": [{"match": {}, "response": {"content": _REPLY}}]}
    (folder / "fixtures.json").write_text(json.dumps(fixtures))
    rule = {"name": "all", "when": {"messages_contain": "hello"}, "respond": {"content": _REPLY}}
    (folder / "fakellm.yaml").write_text(json.dumps({"version": 1, "rules": [rule]}))
    quiet = ["--log-level", "critical"]
    uvicorn = ["-m", "uvicorn", *quiet, "--no-access-log"]
    bare = ["--no-server-header", "--no-date-header", "--no-proxy-headers", "--lifespan", "off"]
    commands: dict[str, list[object]] = {
        "llmstub": [LLMSTUB, "serve", "--quiet", "--step", f"reply:{_REPLY}"],
        "floor": [sys.executable, *uvicorn, *bare, "--app-dir", _HERE, "floor:app"],
        "aimock": [
            _INSTALLED / "node_modules/.bin/llmock",
            "-f",
            "fixtures.json",
            "--log-level",
            "silent",
        ],
        "llmock": [
            _INSTALLED / "venv/bin/llmock",
            "serve",
            *quiet,
            "--response-style",
            "static",
            "--tool-mode",
            "off",
        ],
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
        yield Running(process, port, time.perf_counter() - began)
    finally:
        process.kill()
        process.wait()


def pinned(command: Sequence[str], core: int) -> list[str]:
    return ["taskset", "-c", str(_CORES[core]), *command]


def _answers(port: int) -> bool:
    try:
        return post(port, bodies.small()) == 200
    except ConnectionError:
        return False


def post(port: int, body: bytes, path: str = PATH) -> int:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, body, {"content-type": "application/json"})
        (response := connection.getresponse()).read()
        return response.status


def load(port: int, body: bytes, folder: Path, seconds: int = 1) -> float:
    """Requests a second from wrk, with 32 connections, on another core than the server."""
    if not shutil.which("wrk"):
        raise SystemExit("This needs wrk on the PATH.")
    (folder / "body").write_bytes(body)
    (folder / "post.lua").write_text(
        'wrk.method = "POST"\nwrk.body = io.open("body", "rb"):read("*a")\n'
        'wrk.headers["content-type"] = "application/json"\n'
    )
    wrk = [
        "wrk",
        "-t1",
        "-c32",
        f"-d{seconds}s",
        "-s",
        "post.lua",
        f"http://127.0.0.1:{port}{PATH}",
    ]
    said = subprocess.run(pinned(wrk, -1), cwd=folder, capture_output=True, text=True).stdout
    if "Non-2xx" in said or not (rate := re.search(r"Requests/sec:\s+([\d.]+)", said)):
        raise SystemExit(f"The server on port {port} failed under load:\n{said}")
    return float(rate[1])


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
