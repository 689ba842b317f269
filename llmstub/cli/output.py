"""One JSON object on stdout for scripts; words for people on stderr."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from llmstub.core.errors import LlmstubError
from llmstub.core.text import printable

# With these, stdout is taken as a value or as log lines, so an error must stay off it.
_BARE = {"--print-url", "--print-path", "--raw"}


def say(text: str) -> None:
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def emit(value: dict[str, Any]) -> None:
    # ASCII, so that it survives any locale and no character in it can act on a terminal.
    print(json.dumps(value), flush=True)


def result(value: dict[str, Any], on_stdout: bool = True) -> int:
    """Print a command's result, with its warnings and error on stderr, and return the exit code."""
    for warning in value.get("warnings", ()):
        if isinstance(warning, dict):
            warning = f"call {warning['call']}: {warning['code']}: {warning['message']}"
        say(f"llmstub: warning: {warning}")
    if "note" in value:
        say(f"llmstub: warning: {value['note']}")
    if not value["ok"]:
        say(f"llmstub: {value['error']}\n{value['hint']}".rstrip())
    if on_stdout:
        emit(value)
    return 0 if value["ok"] else 1


def failure(error: LlmstubError, words: list[str]) -> int:
    own = words[: words.index("--")] if "--" in words else words
    with suppress(OSError):
        result({"ok": False, "error": error.message, "hint": error.hint}, _BARE.isdisjoint(own))
    return error.exit_code


def lines(texts: Iterable[str]) -> None:
    for text in texts:
        sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def wants_colour() -> bool:
    is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not is_refused
