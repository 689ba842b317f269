"""An OpenHands agent server in a folder of its own, which can be killed and started again."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

import psutil

OFFLINE = {
    "OH_ENABLE_VSCODE": "false",
    "OH_ENABLE_BROWSER": "false",
    "OH_PRELOAD_TOOLS": "false",
    "OH_TELEMETRY_EXPORTER": "none",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUBOFFLINE": "1",
    "GIT_ALLOW_PROTOCOL": "file",
}


def until(what: str, condition: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Timed out waiting until {what}.")
        time.sleep(0.1)


class AgentServer:
    def __init__(self, python: str, run_slots: int = 10) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="oh-"))  # Short, as a tmux socket lives in it.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._command = [python, "-m", "openhands.agent_server", "--host", "127.0.0.1"]
        self._env = {
            **OFFLINE,
            **dict.fromkeys(("HOME", "TMPDIR", "TMUX_TMPDIR"), str(self.home)),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "OH_SESSION_API_KEYS_0": "example",
            "OH_SECRET_KEY": "llmstub-test-1",
            "OH_MAX_CONCURRENT_RUNS": str(run_slots),
        }

    def start(self) -> None:
        with open(self.home / "server.log", "ab") as log:
            command = [*self._command, "--port", str(self.port)]
            self.process = subprocess.Popen(
                command, cwd=self.home, env=self._env, stdout=log, stderr=log
            )
        until("the agent server is ready", self._is_ready)

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise SystemExit((self.home / "server.log").read_text()[-2000:])
        try:
            return self.call("GET", "/ready")[0] == 200
        except (URLError, ConnectionError):
            return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def processes(self) -> list[psutil.Process]:
        """The server and all it started. tmux and its shells outlive a kill, but keep its HOME."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def runs(self, command: list[str]) -> bool:
        with suppress(psutil.Error):
            return any(process.cmdline() == command for process in self.processes())
        return False

    def close(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def call(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        headers = {"X-Session-API-Key": "example", "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"http://127.0.0.1:{self.port}{path}", data, headers, method=method)
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
                return response.status, json.load(response)
        except HTTPError as error:
            return error.code, error.read().decode()

    def create(self, model: str, base_url: str, autotitle: bool = False) -> str:
        """Returns the new conversation's path."""
        llm = {"model": model, "base_url": base_url, "api_key": "unused", "num_retries": 0}
        body = {
            "agent": {"kind": "Agent", "llm": llm, "tools": [{"name": "terminal"}]},
            "workspace": {"kind": "LocalWorkspace", "working_dir": str(self.home / "work")},
            "autotitle": autotitle,
        }
        status, created = self.call("POST", "/api/conversations", body)
        assert status in (200, 201), created
        return f"/api/conversations/{created['id']}"

    def say(self, conversation: str, text: str) -> int:
        message = {"role": "user", "content": [{"type": "text", "text": text}], "run": True}
        return self.call("POST", f"{conversation}/events", message)[0]

    def final_response(self, conversation: str) -> str:
        until(
            "it finishes",
            lambda: self.call("GET", conversation)[1]["execution_status"] == "finished",
        )
        return str(self.call("GET", f"{conversation}/agent_final_response")[1]["response"])
