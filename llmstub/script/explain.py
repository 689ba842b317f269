"""pydantic's errors as one sentence that a script's author can act on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import ValidationError

from llmstub.core import jsontext, match_keys
from llmstub.core.text import shorten, suggest
from llmstub.script.document import Path, ScriptIssue
from llmstub.script.schema import Agent, Call, Capture, MatchKeys, ScriptKeys, Step, Tokens, keys_of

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
        if isinstance(cause, match_keys.BadMatch):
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
    hint = suggest(path[-1], known)
    if hint.startswith("Known") and "args" in known:
        hint = f"A tool's arguments go under args. {hint}"
    return ScriptIssue(path, "there is no such key.", hint)
