"""What a script of the right shape can still get wrong: keys that contradict or do nothing."""

from __future__ import annotations

import re
from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Usage
from llmstub.core.match import BadMatch, Match, checked_regex
from llmstub.script.document import Path, Wrong
from llmstub.script.model import CONTROL_KEYS
from llmstub.script.shape import RULE_KEYS

_CONTENT = ("reply", "refusal", "json", "chunks", "finish", "tool", "tools", "reasoning")
_ANSWER = (*_CONTENT, "finish_reason", "usage", "tps", "quirks")
_FAILURES = ("status", "error", "fault")

_EXCLUDES = {
    "finish": ("reply", "refusal", "json", "chunks", "tool", "tools"),
    "refusal": ("reply", "json", "tool", "tools"),
    "json": ("reply", "chunks"),
    "tool": ("tools",),
    "hang": ("hold",),
    "status": (*_ANSWER, "error", "fault", "after"),
    "error": ("fault",),
}
_NEEDS = {
    "args": ("tool",),
    "id": ("tool",),
    "body": ("status",),
    "after": ("hang", "hold", "error", "fault"),
}
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


def check_script(script: dict[str, Any]) -> None:
    steps, rules = script.get("steps", []), script.get("rules", [])
    if not steps and not rules and script.get("then") != "fail":
        raise Wrong(("steps",), "there are none.", "For a stub that expects no call: then: fail.")
    _check_usage(script, ())
    for index, step in enumerate(steps):
        path = ("steps", index)
        if key := next((key for key in RULE_KEYS if key in step), None):
            raise Wrong((*path, key), "only a rule can have it.", "Move this step under rules.")
        _check_step(step, path)
        failure = next((key for key in _FAILURES if key in step), None)
        if failure and script.get("advance") == "turn" and index < len(steps) - 1:
            raise Wrong(
                (*path, failure),
                "with advance: turn it would repeat for ever, as a failed call adds no turn.",
                "Put it under rules, with times: 1.",
            )
    for index, rule in enumerate(rules):
        path = ("rules", index)
        if "repeat" in rule:
            raise Wrong((*path, "repeat"), "only a step can have it.", "A rule has times.")
        if rule.keys().isdisjoint(RULE_KEYS):
            raise Wrong(path, "it would take every call.", "Give it when, times or chance.")
        _check_step(rule, path)


def _check_step(step: dict[str, Any], path: Path) -> None:
    for key, needed in _NEEDS.items():
        if key in step and step.keys().isdisjoint(needed):
            raise Wrong((*path, key), f"it does nothing without {' or '.join(needed)}.")
    if step.keys().isdisjoint((*_CONTENT, *_FAILURES, "hang", "hold", "finish_reason")):
        raise Wrong(path, "it answers nothing.", "Give it reply, tool, finish, hang or error.")
    for key, excluded in _EXCLUDES.items():
        if key in step and (other := next((k for k in excluded if k in step), None)):
            raise Wrong((*path, other), f"it contradicts {key}.")
    unsent = next((key for key in _ANSWER if key in step), None)
    if "error" in step and "after" not in step and unsent:
        raise Wrong(
            (*path, unsent), "it contradicts error.", "Add after: N for an error inside a stream."
        )
    if step.get("fault") == "empty" and "after" in step:
        raise Wrong((*path, "after"), "it contradicts fault: empty.", "Use fault: truncate.")
    if step.get("status", 400) < 300 and step["status"] != 204 and "body" not in step:
        raise Wrong((*path, "status"), "a success needs a body.", "Use reply for a normal answer.")
    if step.get("status") in (204, 304) and "body" in step:
        raise Wrong((*path, "body"), f"status {step['status']} cannot have one.")
    text = step.get("reply", step.get("refusal"))
    if "chunks" in step and text is not None and "".join(step["chunks"]) != text:
        raise Wrong((*path, "chunks"), "they do not add up to the text.", "Give chunks alone.")
    _check_usage(step, path)
    _check_headers(step.get("headers", {}), (*path, "headers"))
    _check_matches(step, path)
    _check_captures(step, path)


def _check_usage(holder: dict[str, Any], path: Path) -> None:
    if isinstance(holder.get("usage"), dict):
        usage = Usage(**holder["usage"])
        if usage.cached > usage.prompt or usage.reasoning > usage.completion:
            raise Wrong(
                (*path, "usage"), "cached is part of prompt, and reasoning part of completion."
            )


def _check_headers(headers: dict[str, Any], path: Path) -> None:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise Wrong((*path, name), "it is not a valid header name.")
        if name.lower() in _FRAMING_HEADERS:
            raise Wrong((*path, name), "the server sets it.", "Use fault to break a delivery.")
        if not re.fullmatch(r"[ -~]*", str(value)):
            raise Wrong((*path, name), "a header value must be printable ASCII on one line.")


def _check_matches(step: dict[str, Any], path: Path) -> None:
    for key in ("when", "expect"):
        if key not in step:
            continue
        try:
            if not (match := Match(step[key])).given or match.given == {"latest": False}:
                raise Wrong((*path, key), "it is empty, so it would match anything.")
        except BadMatch as error:
            raise Wrong((*path, key, error.key), error.message, error.hint) from None


def _check_captures(step: dict[str, Any], path: Path) -> None:
    for name, capture in step.get("capture", {}).items():
        at = (*path, "capture", name)
        capture = {"regex": capture} if isinstance(capture, str) else capture
        try:
            groups = checked_regex(capture["regex"]).groups
        except BadMatch as error:
            raise Wrong(at, error.message) from None
        if not groups:
            raise Wrong(at, "the regex has no group.", "Put the part to keep in parentheses.")
        if capture.get("nth") == 0:
            raise Wrong((*at, "nth"), "matches count from 1, or from -1 backwards.")
        if not re.fullmatch(r"[\w-]+", name):
            raise Wrong(at, "a capture's name is made of letters, digits, '_' and '-'.")
        played = {key: value for key, value in step.items() if key not in CONTROL_KEYS}
        if f"${{{name}}}" not in jsontext.dumps(played):
            raise Wrong(at, f"${{{name}}} is used nowhere in this step.")
