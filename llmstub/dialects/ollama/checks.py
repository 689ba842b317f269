"""What Ollama refuses, in the words of a real server of version 0.24."""

import re
from collections.abc import Iterator

from llmstub.core import jsontext
from llmstub.core.conversation import Refusal
from llmstub.core.text import shorten
from llmstub.dialects.ollama.structs import folded, mismatches
from llmstub.dialects.rules import Checked, Mistake, OfSetup, Rules, conflict, invalid
from llmstub.dialects.shapes import Json, object_or_empty

_LEVELS = ("high", "medium", "low", "max")
_THINK_VALUES = '"high", "medium", "low", "max", true, or false'
_AMOUNT = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TIMES = rf"(?:{_AMOUNT}(?:ns|us|µs|μs|ms|s|m|h))"
_DURATION = re.compile(rf"[-+]?(?:0|{_TIMES}+)")
_OTHER_UNIT = re.compile(rf"[-+]?{_TIMES}*{_AMOUNT}([^\d.]*)")
_COUNTS = "num_ctx num_batch num_gpu main_gpu num_thread num_keep seed num_predict top_k"
_FRACTIONS = "temperature top_p min_p typical_p repeat_penalty presence_penalty frequency_penalty"
_OPTIONS = {
    **dict.fromkeys([*_COUNTS.split(), "repeat_last_n"], "integer"),
    **dict.fromkeys(_FRACTIONS.split(), "float32"),
    "use_mmap": "boolean",
    "stop": "array",
}
_TAKES = {"integer": (int, float), "float32": (int, float), "boolean": (bool,), "array": (list,)}

_WORDING = {
    "field_type": invalid("{words}"),
    "tool_type": Refusal("tool_schema_invalid", "{words}"),
    "think_level": invalid(f"invalid think value: {{value}} (must be {_THINK_VALUES})"),
    "think_type": invalid(f"think must be a boolean or string ({_THINK_VALUES})"),
    "no_unit": invalid("time: missing unit in duration {value}"),
    "unit_unknown": invalid('time: unknown unit "{unit}" in duration {value}'),
    "no_duration": invalid("time: invalid duration {value}"),
    "duration_type": invalid("Unsupported type: '{type}'"),
    "top_logprobs": invalid("top_logprobs must be between 0 and 20"),
    "raw": conflict("raw mode does not support template, system, or context"),
    # Ollama finds these only as it loads the model, and its status for them is 500.
    "option_type": invalid('option "{key}" must be of type {type}'),
    "stop_type": invalid('option "stop" must be of an array of strings'),
    "format": invalid('invalid format: {value}; expected "json" or a valid JSON Schema object'),
}


def _shown(value: object) -> dict[str, str]:
    return {"value": shorten(jsontext.dumps(value), 100)}


def _types(struct: str) -> OfSetup:
    def check(request: Checked) -> Iterator[Mistake]:
        for key, value in request.body.items():
            for words in mismatches({key: value}, struct):
                yield "tool_type" if key.lower() == "tools" else "field_type", {"words": words}

    return OfSetup(check)


def _parameters(request: Checked) -> Iterator[Mistake]:
    fields = folded(request.body)
    think, top, wanted = (fields.get(key) for key in ("think", "top_logprobs", "format"))
    if think is not None and type(think) is not bool and think not in _LEVELS:
        yield "think_level" if type(think) is str else "think_type", _shown(think)
    if type(top) is int and not 0 <= top <= 20:
        yield "top_logprobs", {}
    if wanted not in (None, "", "json") and type(wanted) is not dict:
        yield "format", _shown(wanted)
    yield from _loading(fields)


def refusals_to_load(fields: Json) -> list[str]:
    """For a route on which no rule is run."""
    return [_WORDING[name].message.format(**facts) for name, facts in _loading(fields)]


def _loading(fields: Json) -> Iterator[Mistake]:
    yield from _duration(fields.get("keep_alive"))
    for key, value in object_or_empty(fields.get("options")).items():
        if key in _OPTIONS and value is not None and type(value) not in _TAKES[_OPTIONS[key]]:
            yield "option_type", {"key": key, "type": _OPTIONS[key]}
        elif key == "stop" and any(type(text) is not str for text in value or ()):
            yield "stop_type", {}


def _duration(value: object) -> Iterator[Mistake]:
    names = {bool: "bool", list: "[]interface {}", dict: "map[string]interface {}"}
    if type(value) in names:
        yield "duration_type", {"type": names[type(value)]}
    elif type(value) is str and not _DURATION.fullmatch(value):
        if found := _OTHER_UNIT.fullmatch(value):
            name = "unit_unknown" if found[1] else "no_unit"
            yield name, {"unit": shorten(found[1], 100), **_shown(value)}
        else:
            yield "no_duration", _shown(value)


def _raw(request: Checked) -> Iterator[Mistake]:
    fields = folded(request.body)
    if fields.get("raw") is True and any(map(fields.get, ("template", "system", "context"))):
        yield "raw", {}


CHAT_RULES = Rules((_types("ChatRequest"), OfSetup(_parameters)), _WORDING)
PROMPT_RULES = Rules((_types("GenerateRequest"), OfSetup(_parameters), _raw), _WORDING)
