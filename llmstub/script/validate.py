"""What is wrong with a script, as one sentence that its author can act on.

First come pydantic's errors. Then comes what a script with the right types can still get wrong:
keys that contradict each other or do nothing.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import ValidationError

from llmstub.core import jsontext, match, names
from llmstub.core.match import BadMatch, checked_regex
from llmstub.core.text import shorten, suggest
from llmstub.script.document import Path, ScriptIssue
from llmstub.script.model import READ_METHODS, Script, StepSequence, method_and_glob
from llmstub.script.schema import (
    RULE_CONDITIONS,
    RULE_KEYS,
    Agent,
    Call,
    Capture,
    EffectRule,
    MatchKeys,
    ScriptKeys,
    Step,
    Tokens,
    UsageSpec,
    keys_of,
)

_KEYS_UNDER: dict[object, Iterable[str]] = {
    None: keys_of(ScriptKeys),
    "steps": keys_of(Step),
    "rules": keys_of(Step),
    "expect": MatchKeys.__annotations__,
    "when": MatchKeys.__annotations__,
    "usage": keys_of(Tokens),
    "tools": keys_of(Call),
}
_WANTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


class Mismatch(NamedTuple):
    """One of pydantic's errors, with its path in the document."""

    path: Path
    kind: str
    value: Any
    details: Any


def mismatches(error: ValidationError, data: Any) -> list[Mismatch]:
    return [
        Mismatch(_path(data, details["loc"]), details["type"], details["input"], details)
        for details in error.errors(include_url=False)
    ]


def _path(data: Any, location: Path) -> Path:
    """The location without the labels that pydantic adds for the arms of a union."""
    path: list[Any] = []
    for key in location:
        if (type(data) is dict and key in data) or (type(data) is list and type(key) is int):
            path.append(key)
            data = data[path[-1]]
    return tuple(path)


def explain(found: list[Mismatch]) -> ScriptIssue:
    # An unknown key explains most else. Of a union's arms, the one that got furthest is meant.
    candidates = [mismatch for mismatch in found if mismatch.kind == "extra_forbidden"] or found
    start = candidates[0].path
    path, kind, value, details = max(
        (mismatch for mismatch in candidates if mismatch.path[: len(start)] == start),
        key=lambda mismatch: (len(mismatch.path), mismatch.kind not in _WANTED),
    )
    if kind == "value_error":
        cause = details["ctx"]["error"]
        if isinstance(cause, match.BadMatch):
            path = (*path, cause.key)
        return ScriptIssue(path, cause.message, cause.hint)
    if kind == "extra_forbidden":
        return _unknown_key(path)
    if kind == "missing":
        return ScriptIssue(path, f"the key {details['loc'][-1]!r} is missing.")
    if "usage" in path[-1:]:
        message = "it must be [PROMPT, COMPLETION], a mapping of counts, or estimate."
        return ScriptIssue(path, message)
    if kind == "literal_error":
        known = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return ScriptIssue(path, f"{shorten(repr(value), 60)} is not known.", suggest(value, known))
    if kind not in _WANTED:
        return ScriptIssue(path, f"{details['msg'].replace('Input', 'it', 1)}.")
    kinds = [mismatch.kind for mismatch in found if mismatch.path == path]
    wanted = dict.fromkeys(_WANTED[kind] for kind in kinds if kind in _WANTED)
    return ScriptIssue(path, f"it must be {' or '.join(wanted)}, not {jsontext.kind_of(value)}.")


def _unknown_key(path: Path) -> ScriptIssue:
    parent = next((key for key in path[-2::-1] if type(key) is str), None)
    known = _KEYS_UNDER.get(parent, keys_of(Capture))
    if path[0] == "agents" and len(path) == 3:
        known = keys_of(Agent)
    if path[0] == "effects" and len(path) == 3:
        known = keys_of(EffectRule)
    hint = suggest(path[-1], known)
    if hint.startswith("Known") and "args" in known:
        hint = f"A tool's arguments go under args. {hint}"
    return ScriptIssue(path, "there is no such key.", hint)


_CONTENT = ("reply", "refusal", "json", "chunks", "finish", "tool", "tools", "reasoning", "auto")
_ANSWER = (*_CONTENT, "finish_reason", "usage", "tps", "quirks")
_FAILURES = ("status", "error", "fault")

_EXCLUDES = {
    "auto": ("reply", "refusal", "json", "chunks", "finish"),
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


def check_script(script: Script) -> None:
    if not (script.steps or script.all_rules or script.agents) and script.then != "fail":
        hint = "For a stub that expects no call: then: fail."
        raise ScriptIssue(("steps",), "there are none.", hint)
    _check_usage(script.usage, ())
    for name in script.agents:
        if not names.is_name(name):
            message = "an agent's name is made of up to 100 letters, digits, '.', '_' and '-'."
            raise ScriptIssue(("agents", name), message)
    for sequence in script.sequences:
        _check_sequence(sequence)
    for index, rule in enumerate(script.rules):
        path = ("rules", index)
        if "repeat" in rule.written:
            raise ScriptIssue((*path, "repeat"), "only a step can have it.", "A rule has times.")
        if not _first_of(RULE_CONDITIONS, rule):
            raise ScriptIssue(path, "it would take every call.", "Give it when, times or chance.")
        _check_step(rule, path)
    for pattern, effect in (script.effects or {}).items():
        _check_effect(pattern, effect)


def _check_effect(pattern: str, rule: EffectRule) -> None:
    path = ("effects", pattern)
    method, glob = method_and_glob(pattern)
    if re.search(r"://|\?\w+=", glob):
        raise ScriptIssue(path, "an effect's name is a path, with no host and no query.")
    is_read = rule.read or method in READ_METHODS
    if is_read and (key := _first_of(("times", "key", "ignore", "repeatable"), rule)):
        raise ScriptIssue((*path, key), "it does nothing for a read.")
    if rule.repeatable and rule.times is not None:
        raise ScriptIssue((*path, "times"), "it contradicts repeatable.")
    _check_bodiless(rule, path)
    _check_headers(rule, (*path, "headers"))


def _check_sequence(sequence: StepSequence) -> None:
    steps_path = ("agents", sequence.agent, "steps") if sequence.agent else ("steps",)
    for index, step in enumerate(sequence.steps):
        path = (*steps_path, index)
        if key := _first_of(RULE_KEYS, step):
            hint = "Move this step under rules."
            raise ScriptIssue((*path, key), "only a rule can have it.", hint)
        _check_step(step, path)
        if sequence.advance == "call" or index == len(sequence.steps) - 1:
            continue
        forever = f"with advance: {sequence.advance} it would repeat for ever"
        if failure := _first_of(_FAILURES, step):
            message = f"{forever}, as a failed call adds no turn."
            raise ScriptIssue((*path, failure), message, "Put it under rules, with times: 1.")
        if sequence.advance == "history" and not step.auto:
            answer = sequence.answers[index][0]
            if not (answer.calls or (answer.text or "").strip()):
                message = f"{forever}, as an empty answer cannot be known again."
                raise ScriptIssue(path, message, "Give it a reply or a tool.")


def _first_of(keys: Iterable[str], step: Step | EffectRule) -> str | None:
    return next((key for key in keys if key in step.written), None)


def _check_step(step: Step, path: Path) -> None:
    for key, needed in _NEEDS.items():
        if key in step.written and not _first_of(needed, step):
            raise ScriptIssue((*path, key), f"it does nothing without {' or '.join(needed)}.")
    if not _first_of((*_CONTENT, *_FAILURES, "hang", "hold", "finish_reason"), step):
        hint = "Give it reply, tool, finish, hang or error."
        raise ScriptIssue(path, "it answers nothing.", hint)
    for key, excluded in _EXCLUDES.items():
        if key in step.written and (other := _first_of(excluded, step)):
            raise ScriptIssue((*path, other), f"it contradicts {key}.")
    _check_failure(step, path)
    text = step.refusal or step.reply
    if step.chunks is not None and text is not None and "".join(step.chunks) != text:
        raise ScriptIssue(
            (*path, "chunks"), "they do not add up to the text.", "Give chunks alone."
        )
    _check_usage(step.usage, path)
    _check_headers(step, (*path, "headers"))
    _check_captures(step, (*path, "capture"))


def _check_failure(step: Step, path: Path) -> None:
    if step.error and step.after is None and (unsent := _first_of(_ANSWER, step)):
        hint = "Add after: N for an error inside a stream."
        raise ScriptIssue((*path, unsent), "it contradicts error.", hint)
    if step.fault == "empty" and step.after is not None:
        raise ScriptIssue((*path, "after"), "it contradicts fault: empty.", "Use fault: truncate.")
    if step.status and step.status < 300 and step.status != 204 and step.body is None:
        hint = "Use reply for a normal answer."
        raise ScriptIssue((*path, "status"), "a success needs a body.", hint)
    _check_bodiless(step, path)


def _check_bodiless(step: Step | EffectRule, path: Path) -> None:
    if step.status in (204, 304) and step.body is not None:
        raise ScriptIssue((*path, "body"), f"status {step.status} cannot have one.")


def _check_usage(usage: UsageSpec | None, path: Path) -> None:
    if not isinstance(usage, Tokens):
        return
    if usage.cached > usage.prompt or usage.reasoning > usage.completion:
        message = "cached is part of prompt, and reasoning part of completion."
        raise ScriptIssue((*path, "usage"), message)


def _check_headers(step: Step | EffectRule, path: Path) -> None:
    for name, value in step.headers.items():
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise ScriptIssue((*path, name), "it is not a valid header name.")
        if name.lower() in _FRAMING_HEADERS:
            hint = "Use fault to break a delivery."
            raise ScriptIssue((*path, name), "the server sets it.", hint)
        if not re.fullmatch(r"[ -~]*", str(value)):
            raise ScriptIssue((*path, name), "a header value must be printable ASCII on one line.")


def _check_captures(step: Step, captures_path: Path) -> None:
    for name, capture in step.captures.items():
        path = (*captures_path, name)
        try:
            groups = checked_regex(capture.regex).groups
        except BadMatch as error:
            raise ScriptIssue(path, error.message) from None
        if not groups:
            hint = "Put the part to keep in parentheses."
            raise ScriptIssue(path, "the regex has no group.", hint)
        if capture.nth == 0:
            raise ScriptIssue((*path, "nth"), "matches count from 1, or from -1 backwards.")
        if not re.fullmatch(r"[\w-]+", name):
            raise ScriptIssue(path, "a capture's name is made of letters, digits, '_' and '-'.")
        if f"${{{name}}}" not in jsontext.dumps(step.answer_keys):
            raise ScriptIssue(path, f"${{{name}}} is used nowhere in this step.")
