"""The keys of a script and the type of each: version 1 of the script format.

One description serves pydantic's validation and the JSON Schema for editors. It is used when a
script loads, never while a call is answered.
"""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal, Required

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict

from llmstub.core import jsontext, kinds, limits
from llmstub.core.text import shorten, suggest
from llmstub.script.document import Path, Wrong

_closed = with_config(ConfigDict(extra="forbid", strict=True))

Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=10**15)]
Positive = Annotated[int, Field(ge=1, le=10**15)]
Seconds = Annotated[float, Field(ge=0, le=limits.SECONDS)]
Texts = str | list[str]
Quirks = list[Literal[kinds.QUIRKS]]  # type: ignore[valid-type]


@_closed
class Match(TypedDict, total=False):
    contains: Texts
    not_contains: Texts
    regex: Texts
    field: Texts | dict[str, Any]
    header: Texts | dict[str, str]
    offers_tool: Texts
    model: str
    path: str
    role: Literal[kinds.ROLES]  # type: ignore[valid-type]
    has_tools: bool
    latest: bool


@_closed
class Tokens(TypedDict, total=False):
    prompt: Count
    completion: Count
    cached: Count
    reasoning: Count


Usage = Annotated[list[Count], Field(min_length=2, max_length=2)] | Tokens | Literal["estimate"]


@_closed
class Call(TypedDict, total=False):
    tool: Required[Name]
    args: dict[str, Any] | str
    id: Name


@_closed
class Capture(TypedDict, total=False):
    regex: Required[Name]
    nth: int


@_closed
class Step(TypedDict, total=False):
    reasoning: str
    reply: str
    refusal: Name
    json: Any
    chunks: list[str]
    finish: str
    tool: Name
    args: dict[str, Any] | str
    id: Name
    tools: Annotated[list[Call], Field(min_length=1, max_length=limits.PARALLEL_CALLS)]
    finish_reason: Literal[kinds.FINISH_REASONS]  # type: ignore[valid-type]
    usage: Usage
    status: Annotated[int, Field(ge=200, le=599)]
    body: Any
    error: Literal[kinds.ERRORS]  # type: ignore[valid-type]
    fault: Literal[kinds.FAULTS]  # type: ignore[valid-type]
    hang: Seconds
    hold: Name
    after: Count
    tps: Annotated[float, Field(ge=0.001)]
    quirks: Quirks
    headers: dict[str, str | int | float]
    retry_after: Seconds
    expect: Match
    capture: dict[str, Name | Capture]
    repeat: Positive
    when: Match
    times: Positive
    chance: Annotated[float, Field(ge=0, le=1)]


@_closed
class Script(TypedDict, total=False):
    description: str
    steps: list[Step]
    rules: list[Step]
    then: Literal["last", "loop", "fail"]
    advance: Literal["call", "turn"]
    strict: bool
    seed: int
    allow: list[Literal[kinds.CODES]]  # type: ignore[valid-type]
    context_window: Positive
    usage: Usage
    quirks: Quirks


RULE_KEYS = ("when", "times", "chance")

_KEYS_UNDER: dict[object, Iterable[str]] = {
    None: Script.__annotations__,
    "steps": Step.__annotations__,
    "rules": Step.__annotations__,
    "expect": Match.__annotations__,
    "when": Match.__annotations__,
    "usage": Tokens.__annotations__,
    "tools": Call.__annotations__,
}
_WANTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
}


class WrongType(Wrong):
    """It may be only a matter of spelling: quotes that YAML does without, or ``10.0`` for 10."""

    not_text: list[Path]
    whole_numbers: dict[Path, int]


@cache
def _adapter() -> TypeAdapter[Script]:
    return TypeAdapter(Script)


def check_shape(data: dict[str, Any]) -> None:
    try:
        _adapter().validate_python(data)
    except ValidationError as failed:
        # pydantic cannot read a lone surrogate, which a script may well want to send.
        errors = [(_path(data, e), e) for e in failed.errors(include_url=False)]
        exempt = {path for path, error in errors if error["type"] == "string_unicode"}
        if errors := [(path, error) for path, error in errors if path not in exempt]:
            raise _explained(errors) from None


def _path(data: Any, error: ErrorDetails) -> Path:
    """The error's place, without the labels that pydantic adds for the arms of a union."""
    path: list[str | int] = []
    for key in error["loc"]:
        if (type(data) is dict and key in data) or (type(data) is list and type(key) is int):
            path.append(key)
            data = data[key]  # type: ignore[index]
    return tuple(path)


def _explained(errors: list[tuple[Path, ErrorDetails]]) -> Wrong:
    # An unknown key explains most else. Of a union's arms, the one that got furthest is meant.
    unknown = [pair for pair in errors if pair[1]["type"] == "extra_forbidden"]
    first = (unknown or errors)[0][0]
    inside = [pair for pair in unknown or errors if pair[0][: len(first)] == first]
    path, error = max(inside, key=lambda pair: (len(pair[0]), pair[1]["type"] not in _WANTED))
    kind, value = error["type"], error["input"]
    if kind == "extra_forbidden":
        under = next((key for key in path[-2::-1] if type(key) is str), None)
        known = _KEYS_UNDER.get(under, Capture.__annotations__)
        hint = suggest(path[-1], known)
        if hint.startswith("Known") and "args" in known:
            hint = f"A tool's arguments go under args. {hint}"
        return Wrong(path, "there is no such key.", hint)
    if kind == "missing":
        return Wrong(path, f"the key {error['loc'][-1]!r} is missing.")
    if "usage" in path[-1:]:
        return Wrong(path, "it must be [PROMPT, COMPLETION], a mapping of counts, or estimate.")
    if kind == "literal_error":
        known = [
            word.strip("'") for word in error["ctx"]["expected"].replace(" or ", ", ").split(", ")
        ]
        return Wrong(path, f"{shorten(repr(value), 60)} is not known.", suggest(value, known))
    if kind not in _WANTED:
        return Wrong(path, f"{error['msg'].replace('Input', 'it', 1)}.")
    arms = dict.fromkeys(
        _WANTED[e["type"]] for p, e in errors if p == path and e["type"] in _WANTED
    )
    wrong = WrongType(path, f"it must be {' or '.join(arms)}, not {jsontext.kind_of(value)}.")
    floats = {
        p: e["input"] for p, e in errors if e["type"] == "int_type" and type(e["input"]) is float
    }
    wrong.whole_numbers = {p: int(value) for p, value in floats.items() if value.is_integer()}
    wrong.not_text = [p for p, e in errors if e["type"] == "string_type" and "args" not in p]
    return wrong


def json_schema() -> dict[str, Any]:
    """The format as people write it, with the short forms that the loader expands."""
    script = _adapter().json_schema()
    definitions = script.pop("$defs")
    keys = definitions["Step"]["properties"]
    definitions["Rule"] = {**definitions["Step"], "title": "Rule", "properties": dict(keys)}
    del definitions["Rule"]["properties"]["repeat"]
    for key in RULE_KEYS:
        del keys[key]
    short = r"^(\s*\{|(finish|hold)(:|$)|(reply|tool|hang|status|error|fault):)"
    step = {"anyOf": [{"type": "string", "pattern": short}, {"$ref": "#/$defs/Step"}]}
    steps = {"type": "array", "items": step}
    script["properties"] |= {
        "$schema": {"type": "string"},
        "steps": steps,
        "rules": {"type": "array", "items": {"$ref": "#/$defs/Rule"}},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "llmstub script",
        "anyOf": [steps, script],
        "$defs": definitions,
    }
