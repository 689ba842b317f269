"""One line a call on stderr. A thread writes them, so a pipe that nobody reads stalls no call."""

import os
import threading
from collections import deque
from contextlib import suppress

from llmstub.core.text import printable, shorten
from llmstub.engine.decide import Decision
from llmstub.views import words

_BACKLOG = 10_000


class Console:
    def __init__(self, own: str) -> None:
        self._own = own
        self._lines: deque[str | None] = deque()
        self._skipped = 0
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._write, name="llmstub-console", daemon=True)
        self._thread.start()

    def call(
        self, name: str, call: int | None, path: str, decision: Decision, errand: str | None
    ) -> None:
        line = f"{self._label(name, call)}  {shorten(path, 100)}  "
        if decision.resolved:
            line += words.step(decision.resolved)
        elif decision.plan.status != 200:
            line += f"status {decision.plan.status}  {decision.reason}".rstrip()
        elif errand:
            line += errand.replace("_", "-")
        findings = decision.findings
        for kind, found in (("problem", findings.problems), ("warning", findings.warnings)):
            for finding in found:
                line += f"  [{kind} {finding['code']}: {shorten(finding['message'], 300)}]"
        self._add(line)

    def ended(self, name: str, call: int | None, ending: str) -> None:
        if ending != "answered":
            self._add(f"{self._label(name, call)}  {words.ENDINGS[ending]}")

    def _label(self, name: str, call: int | None) -> str:
        label = f"call {'?' if call is None else call}"
        return label if name == self._own else f"{name} {label}"

    def _add(self, line: str) -> None:
        if len(self._lines) >= _BACKLOG:
            self._skipped += 1
            return
        if self._skipped:
            self._lines.append(f"({self._skipped} lines not shown; the log has every call)")
            self._skipped = 0
        self._lines.append(line)
        self._wake.set()

    def _write(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            texts = (printable(line.replace("\n", "\\n")).rstrip() for line in lines if line)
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
