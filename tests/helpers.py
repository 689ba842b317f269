"""Real processes and real sockets, with no client library in between."""

import contextlib
import http.client
import io
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import pytest

from llmstub.cli import main
from llmstub.log.files import Files
from llmstub.log.journal import state_or_empty

ROOT = Path(__file__).parent.parent
CHAT = "/v1/chat/completions"
COMMAND = [sys.executable, "-m", "llmstub"]
PATIENCE = 60


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def raised_by(action, *args):
    with pytest.raises(Exception) as caught:
        action(*args)
    return caught.value


def chain(exception):
    """The names of an exception's class and of its causes'."""
    return [type(exception).__name__, *chain(exception.__cause__)] if exception else []


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calling(*ids, name="f", arguments="{}"):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def offering(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


def chat_body(*messages, **more):
    messages = [user(m) if isinstance(m, str) else m for m in messages or ["hi"]]
    return {"model": "m", "messages": messages, **more}


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def message(self):
        return self.json["choices"][0]["message"]

    @property
    def text(self):
        return self.message["content"]

    @property
    def events(self):
        lines = (line[5:].strip() for line in self.body.split(b"\n") if line.startswith(b"data:"))
        return [json.loads(line) for line in lines if line != b"[DONE]"]

    @property
    def lines(self):
        return [json.loads(line) for line in self.body.split(b"\n") if line]


def send(url, body=None, method=None, headers=None):
    parts = urlsplit(url)
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)) as client:
        client.request(method or ("GET" if data is None else "POST"), target, data, headers or {})
        response = client.getresponse()
        return Reply(response.status, dict(response.getheaders()), response.read())


def chat(to, *messages, **more):
    return send(getattr(to, "url", to) + CHAT, chat_body(*messages, **more))


def connect(to):
    parts = urlsplit(getattr(to, "url", to))
    return socket.create_connection((parts.hostname, parts.port), timeout=PATIENCE)


def wire(body=None, path=CHAT, headers=""):
    data = body if isinstance(body, bytes) else json.dumps(body or chat_body()).encode()
    return f"POST {path} HTTP/1.1\r\ncontent-length: {len(data)}\r\n{headers}\r\n".encode() + data


def begin(to, body=None, path=CHAT):
    """Send a call, and return its socket without waiting for the answer."""
    client = connect(to)
    client.sendall(wire(body, urlsplit(getattr(to, "url", to)).path + path))
    return client


def answer_on(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    with response:
        return Reply(response.status, dict(response.getheaders()), response.read())


def read_until(client, wanted):
    got = b""
    while wanted not in got:
        chunk = client.recv(65536)
        assert chunk, got
        got += chunk
    return got


def rest_of(client):
    got = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := client.recv(65536):
            got += chunk
    return got


def codes(findings):
    return [finding["code"] for finding in findings]


def contents(folder):
    """Everything under a folder, with the bytes of each file."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def git(folder, *words):
    """Run git with nothing of the developer's own settings."""
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(command, cwd=folder, env=env, text=True)


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Served(NamedTuple):
    process: subprocess.Popen
    info: dict

    @property
    def url(self):
        return self.info["url"]


class Cli(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder = folder
        self._children = []

    def __call__(self, *words, code=0, env=None):
        """Run the command as a process, and insist on its exit code."""
        done = subprocess.run(
            [*COMMAND, *map(str, words)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            capture_output=True,
            encoding="utf-8",
            timeout=5 * PATIENCE,
        )
        return self._checked(Done(done.returncode, done.stdout, done.stderr), code)

    def inline(self, *words, code=0):
        """The same without a new interpreter. What its children print is not in the result."""
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            try:
                exited = main(list(map(str, words)))
            except SystemExit as stop:
                exited = stop.code
        out.flush()
        return self._checked(Done(exited, out.buffer.getvalue().decode(), err.getvalue()), code)

    def _checked(self, done, code):
        assert "Traceback" not in done.err and "bug in llmstub" not in done.err, done.err
        assert code is None or done.code == code, done
        return done

    def start(self, *words, env=None, **how):
        process = subprocess.Popen(
            [*COMMAND, *map(str, words)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **how},
        )
        self._children.append(process)
        return process

    def serve(self, *words, command="serve", **how):
        port = () if "--port" in words else ("--port", 0)
        process = self.start(command, *port, *words, **how)
        info = json.loads(process.stdout.readline())
        assert info["ok"], info
        return Served(process, info)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def log(self, name="default"):
        return self.folder / ".llmstub" / f"{name}.jsonl"

    def entries(self, name="default"):
        return [json.loads(line) for line in self.log(name).read_bytes().split(b"\n")[:-1]]

    def __exit__(self, *exception):
        for child in self._children:
            with child:
                child.kill()
        for journal in self.folder.rglob("_state/*/events.jsonl"):
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                files = Files(journal.parents[2], journal.parent.name)
                detached = psutil.Process(state_or_empty(files).server.pid)
                if Path(detached.cwd()) == self.folder and detached.pid != os.getpid():
                    detached.kill()
