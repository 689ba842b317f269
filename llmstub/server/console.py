"""One line a call on stderr, from its own thread: a pipe that nobody reads stalls only that."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from llmstub.core.text import printable, shorten
from llmstub.report import words
from llmstub.server.decide import Outcome

_BACKLOG = 10_000


class Console:
    def __init__(self, own: str) -> None:
        self._own = own
        self._lines: deque[Callable[[], str] | None] = deque()
        self._skipped = 0
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._write, name="llmstub-console", daemon=True)
        self._thread.start()

    def call(self, name: str, call: int | None, path: str, outcome: Outcome) -> None:
        step, status = outcome.played and outcome.played.keys, outcome.plan.status
        findings = [(k, f) for k in ("problem", "warning") for f in outcome.fields.get(f"{k}s", ())]

        def line() -> str:
            played = words.step(step) if step else "" if status == 200 else f"status {status}"
            told = (f"  [{kind} {f['code']}: {shorten(f['message'], 300)}]" for kind, f in findings)
            return f"{self._label(name, call)}  {shorten(path, 100)}  {played}{''.join(told)}"

        self._add(line)

    def ended(self, name: str, call: int, how: str) -> None:
        self._add(lambda: f"{self._label(name, call)}  {words.ENDINGS[how]}")

    def say(self, text: str) -> None:
        self._add(lambda: text)

    def _label(self, name: str, call: int | None) -> str:
        return f"{'' if name == self._own else f'{name} '}call {'?' if call is None else call}"

    def _add(self, line: Callable[[], str]) -> None:
        if len(self._lines) >= _BACKLOG:
            self._skipped += 1
            return
        if skipped := self._skipped:
            self._skipped = 0
            self._lines.append(lambda: f"({skipped} lines not shown; the log has every call)")
        self._lines.append(line)
        self._wake.set()

    def _write(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            texts = (printable(line().replace("\n", "\\n")).rstrip() for line in lines if line)
            data = "".join(f"{text}\n" for text in texts).encode()
            with suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]
            if None in lines:
                return

    def close(self) -> None:
        self._lines.append(None)
        self._wake.set()
        self._thread.join(0.2)
