"""The short form of a step, such as ``tool:terminal:{"command": "ls"}``."""

import re
from collections.abc import Callable
from typing import Any

from llmstub.core import jsontext
from llmstub.core.text import quote, suggest
from llmstub.script import library
from llmstub.script.document import Path, ScriptIssue

_USAGE = re.compile(r"@usage=([0-9]{1,15}),([0-9]{1,15})\Z")


def parse_step(text: str, path: Path = ()) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            step: dict[str, Any] = _json(text, "the step")
            return step
        kind, colon, rest = text.partition(":")
        if kind not in _FORMS:
            hint = suggest(kind, _FORMS)
            if text.endswith(library.ENDINGS):
                hint = "A file goes in --script, or in Python in script=."
            elif not colon:
                hint += " Plain text is reply:TEXT."
            raise ScriptIssue(path, f"{quote(kind, 60)} is not a kind of step.", hint)
        parse, form = _FORMS[kind]
        may_be_empty = kind in ("finish", "hold", "auto") or text == "reply:"
        if not rest and not may_be_empty:
            raise ValueError(f"{kind} needs a value: {form}")
        return parse(rest)
    except ScriptIssue:
        raise
    except ValueError as error:
        raise ScriptIssue(path, f"{error}.") from None


def _json(text: str, what: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError as error:
        raise ValueError(f"{quote(text, 80)} is not valid JSON for {what}: {error}") from None


def _number(text: str, pattern: str, wanted: str) -> str:
    if not re.fullmatch(pattern, text.strip()):
        raise ValueError(f"{wanted}, not {quote(text, 60)}")
    return text


def _reply(rest: str) -> dict[str, Any]:
    if usage := _USAGE.search(rest):
        return {"reply": rest[: usage.start()], "usage": [int(usage[1]), int(usage[2])]}
    return {"reply": rest}


def _tool(rest: str) -> dict[str, Any]:
    name, _, text = rest.partition(":")
    if not text:
        return {"tool": name}
    args = _json(text, "the arguments")
    if not isinstance(args, dict):
        raise ValueError(f"the arguments must be a JSON object, not {jsontext.kind_of(args)}")
    return {"tool": name, "args": args}


def _auto(rest: str) -> dict[str, Any]:
    if rest:
        raise ValueError("auto takes no value")
    return {"auto": True}


def _hang(rest: str) -> dict[str, Any]:
    seconds = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
    return {"hang": float(_number(rest, seconds, "hang needs a number of seconds"))}


def _status(rest: str) -> dict[str, Any]:
    code, _, text = rest.partition(":")
    step = {"status": int(_number(code, "[0-9]{3}", "status needs a three-digit code"))}
    return {**step, "body": _json(text, "the body")} if text else step


_FORMS: dict[str, tuple[Callable[[str], dict[str, Any]], str]] = {
    "reply": (_reply, "reply:TEXT"),
    "tool": (_tool, "tool:NAME[:JSON]"),
    "finish": (lambda rest: {"finish": rest or "done"}, "finish[:TEXT]"),
    "auto": (_auto, "auto"),
    "hang": (_hang, "hang:SECS"),
    "hold": (lambda rest: {"hold": rest or "default"}, "hold[:GATE]"),
    "status": (_status, "status:CODE[:JSON]"),
    "error": (lambda rest: {"error": rest}, "error:KIND"),
    "fault": (lambda rest: {"fault": rest}, "fault:KIND"),
}
