"""Version 1 of the script format, as frozen types.

pydantic builds these when a script loads, and the same description gives the JSON Schema for
editors. ``validate`` has the rules that span several keys.
"""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from llmstub.core import limits, match
from llmstub.core.kinds import Code, ErrorKind, FaultKind, FinishReason, Quirk
from llmstub.core.match import Match
from llmstub.script.document import ScriptIssue

# Validating in this context skips the checks on texts, which an agent's captured text may break.
ANY_TEXT = {"any_text": True}

# A rule needs one of these.
RULE_CONDITIONS = ("when", "times", "chance")
RULE_KEYS = (*RULE_CONDITIONS, "optional")


def _not_empty(text: str, info: ValidationInfo) -> str:
    # pydantic's own min_length cannot read a lone surrogate, which a script may want to send.
    if not text and info.context != ANY_TEXT:
        raise ScriptIssue((), "it is empty.")
    return text


def _unquoted(value: Any) -> Any:
    """A template may write a number as text."""
    if type(value) is str and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?", value):
        return float(value) if "." in value else int(value)
    return value


_NUMBER = BeforeValidator(_unquoted)

Name = Annotated[str, AfterValidator(_not_empty), Field(json_schema_extra={"minLength": 1})]
Count = Annotated[int, Field(ge=0, le=10**15), _NUMBER]
Positive = Annotated[int, Field(ge=1, le=10**15), _NUMBER]
Seconds = Annotated[float, Field(ge=0, le=limits.SECONDS), _NUMBER]
Status = Annotated[int, Field(ge=200, le=599), _NUMBER]
Then = Literal["last", "loop", "fail"]
Advance = Literal["call", "turn", "history"]

# A script's own matches decide which agent takes a call, so they cannot ask for that.
_MATCH_TYPES = {key: kind for key, kind in match.KEYS.items() if key != "agent"}
MatchKeys = TypedDict("MatchKeys", _MATCH_TYPES, total=False)  # type: ignore[misc]
with_config(ConfigDict(extra="forbid", strict=True, title="Match"))(MatchKeys)


def _match(keys: dict[str, Any]) -> Match:
    if keys in ({}, {"latest": False}):
        raise ScriptIssue((), "it is empty, so it would match anything.")
    return Match(keys)


# Null is refused rather than taken for "no condition", which would let every request pass.
Condition = Annotated[
    Match | None,
    GetPydanticSchema(lambda _, build: build(Annotated[MatchKeys, AfterValidator(_match)])),
]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class _Written(_Model):
    """A model that keeps the mapping it was made from, as the log and saved scripts show that."""

    _written: dict[str, Any]

    @model_validator(mode="wrap")
    @classmethod
    def _keep_written(cls, data: Any, build: ValidatorFunctionWrapHandler) -> Self:
        model: Self = build(data)
        model._written = data
        return model

    @cached_property
    def written(self) -> dict[str, Any]:
        return self._written


class Tokens(_Model):
    prompt: Count = 10
    completion: Count = 5
    cached: Count = 0
    reasoning: Count = 0


UsageSpec = Annotated[list[Count], Field(min_length=2, max_length=2)] | Tokens | Literal["estimate"]


class Call(_Model):
    tool: Name
    args: dict[str, Any] | str = {}
    id: Name | None = None


Calls = Annotated[list[Call], Field(min_length=1, max_length=limits.PARALLEL_CALLS)]


class Capture(_Model):
    regex: Name
    nth: int | None = None


class Step(_Written):
    reasoning: str | None = None
    reply: str | None = None
    refusal: Name | None = None
    json_value: Any = Field(None, alias="json")
    chunks: list[str] | None = None
    finish: str | None = None
    auto: bool = False
    tool: Name | None = None
    args: dict[str, Any] | str = {}
    id: Name | None = None
    tools: Calls | None = None
    finish_reason: FinishReason | None = None
    usage: UsageSpec | None = None
    status: Status | None = None
    body: Any = None
    error: ErrorKind | None = None
    fault: FaultKind | None = None
    hang: Seconds | None = None
    hold: Name | None = None
    after: Count | None = None
    tps: Annotated[float, Field(ge=0.001), _NUMBER] | None = None
    quirks: list[Quirk] = []
    headers: dict[str, str | int | float] = {}
    retry_after: Seconds | None = None
    expect: Condition = None
    capture: dict[str, Name | Capture] = {}
    repeat: Positive = 1
    when: Condition = None
    times: Positive | None = None
    chance: Annotated[float, Field(ge=0, le=1), _NUMBER] | None = None
    optional: bool = False

    @property
    def fails(self) -> bool:
        return bool(self.status or self.error or self.fault)

    @cached_property
    def captures(self) -> dict[str, Capture]:
        return {
            name: Capture(regex=capture) if isinstance(capture, str) else capture
            for name, capture in self.capture.items()
        }

    @cached_property
    def answer_keys(self) -> dict[str, Any]:
        """The keys that say what is sent, without those that say when the step plays."""
        skipped = ("repeat", "expect", "capture", *RULE_KEYS)
        return {key: value for key, value in self.written.items() if key not in skipped}


class Agent(_Model):
    when: Condition
    steps: Annotated[list[Step], Field(min_length=1)]
    then: Then | None = None
    advance: Advance | None = None


class EffectRule(_Written):
    body: Any = None
    status: Status = 200
    headers: dict[str, str | int | float] = {}
    times: Count | None = None
    key: Name | None = None
    ignore: list[Name] = []
    read: bool = False
    repeatable: bool = False


class ScriptKeys(_Written):
    description: str = ""
    steps: list[Step] = []
    rules: list[Step] = []
    agents: dict[str, Agent] = {}
    effects: dict[str, EffectRule] | None = None
    side_calls: bool = False
    then: Then = "last"
    advance: Advance = "call"
    strict: bool = True
    seed: int = 0
    allow: list[Code] = []
    context_window: Positive | None = None
    usage: UsageSpec | None = None
    quirks: list[Quirk] = []


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def json_schema() -> dict[str, Any]:
    """The format as people write it, with the short forms that the loader expands."""
    script = ScriptKeys.model_json_schema()
    script["title"] = "Script"
    definitions = script.pop("$defs")
    keys = definitions["Step"]["properties"]
    for key in ("when", "expect"):
        del keys[key]["default"]
    rule_keys = {key: value for key, value in keys.items() if key != "repeat"}
    definitions["Rule"] = {**definitions["Step"], "title": "Rule", "properties": rule_keys}
    for key in RULE_KEYS:
        del keys[key]
    short = r"^(\s*\{|auto$|(finish|hold)(:|$)|(reply|tool|hang|status|error|fault):)"
    step = {"anyOf": [{"type": "string", "pattern": short}, {"$ref": "#/$defs/Step"}]}
    steps = {"type": "array", "items": step}
    definitions["Agent"]["properties"]["steps"] = steps | {"minItems": 1}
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
