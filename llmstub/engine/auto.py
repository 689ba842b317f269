"""``auto``: a step that answers with what the request asks for."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from typing import Any
from urllib.parse import unquote

from llmstub.core import fastjson
from llmstub.core.conversation import Conversation, Demands, Tool, full_name
from llmstub.engine.fit import may_run_hosted_tool
from llmstub.engine.jsonschemas import Checker, UnusableSchema
from llmstub.script.model import as_played
from llmstub.script.schema import Step

# It is unlike anything in a prompt, so that it is known again when it comes back as a summary.
AUTO_TEXT = "An automatic answer from llmstub."


class AutoFailed(Exception):
    """Its text says what the request asks for, and why that cannot be made."""


def with_auto_decided(step: Step, conversation: Conversation) -> Step:
    keys = {key: value for key, value in step.answer_keys.items() if key != "auto"}
    demands = conversation.demands
    if "tool" in keys:
        keys = _with_required_arguments(keys, conversation)
    elif "tools" in keys:
        keys["tools"] = [_with_required_arguments(call, conversation) for call in keys["tools"]]
    elif demands.tool_choice == "required" and (tool := _forced_tool(conversation)):
        call = {"tool": full_name(tool.namespace, tool.name)}
        keys = _with_required_arguments(call, conversation) | keys
    elif demands.schema is not None:
        keys = {"json": _least(demands.schema, None, "of the answer"), **keys}
    else:
        keys = _short_text(demands) | keys
    return as_played(keys)


def _short_text(demands: Demands) -> dict[str, Any]:
    """A health check may allow one token only."""
    text = AUTO_TEXT
    for sequence in demands.stop_sequences:
        text = text.partition(sequence)[0]
    words = text.split()
    if demands.max_tokens is not None and 0 <= demands.max_tokens < len(words):
        return {"reply": " ".join(words[: demands.max_tokens]), "finish_reason": "length"}
    return {"reply": text}


def _forced_tool(conversation: Conversation) -> Tool | None:
    """It is None where the provider would run one of its own tools instead."""
    allowed = conversation.demands.allowed_tools
    for tool in conversation.tools:
        if tool.kind != "hosted" and (not allowed or tool.name in allowed):
            return tool
    if may_run_hosted_tool(conversation):
        return None
    raise AutoFailed("the request demands a call to a tool that it does not offer")


def _with_required_arguments(call: dict[str, Any], conversation: Conversation) -> dict[str, Any]:
    tools = conversation.tools_named(call["tool"])
    args = call.get("args", {})
    if not tools or tools[0].parameters is None or isinstance(args, str):
        return call
    return {**call, "args": _least(tools[0].parameters, args, f"of the tool {call['tool']!r}")}


def _least(schema: Any, given: dict[str, Any] | None, whose: str) -> Any:
    try:
        value = least_value(schema, given)
    except UnusableSchema as error:
        raise AutoFailed(f"the schema {whose} {error}") from None
    if given is not None and type(value) is not dict:
        raise AutoFailed(f"the schema {whose} is not that of an object")
    return value


# The least JSON value that meets a schema: what is required, and nothing more

_Schema = dict[str, Any]

_DEEPEST = 32
_MOST_TRIES = 40
_FORMATS = {
    "date-time": "2026-01-01T00:00:00Z",
    "date": "2026-01-01",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "stub@example.com",
    "hostname": "example.com",
    "ipv4": "127.0.0.1",
    "ipv6": "::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}
# A schema with no type is taken for the first of these whose keyword it has.
_IMPLIED_TYPES = {
    "properties": "object",
    "required": "object",
    "items": "array",
    "minLength": "string",
    "pattern": "string",
    "minimum": "number",
}


def least_value(schema: Any, given: _Schema | None = None) -> Any:
    """``given`` holds an object's keys that are to stay. Raises UnusableSchema if none is found."""
    checker = Checker(schema)
    try:
        return _Search(checker).first(checker.schema, (), given or None)
    except _NoValue as error:
        raise UnusableSchema(f"has no value that llmstub can find at {error}") from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise UnusableSchema("is not a valid JSON Schema") from None


class _NoValue(Exception):
    """Its text is the path of the value that could not be made."""


class _Search:
    """Proposes values for each part of a schema, least first, and keeps the first valid one."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._open_references: list[tuple[str, int]] = []

    def first(self, schema: Any, path: tuple[str, ...], given: _Schema | None = None) -> Any:
        if given is not None:
            return self._completed(schema, path, given)
        for value in self._valid(schema, path):
            return value
        raise _NoValue(".".join(path) or "its top")

    def _completed(self, schema: Any, path: tuple[str, ...], given: _Schema) -> Any:
        """What the script gave stays, even if it is wrong. A warning then tells."""
        tried = []
        if type(schema) is dict:
            for value in islice(self._proposals(schema, path, given), _MOST_TRIES):
                if self._checker.violation(value, schema) is None:
                    return value
                tried.append(value)
        return next((value for value in tried if value != given), given)

    def _valid(self, schema: Any, path: tuple[str, ...]) -> Iterator[Any]:
        if schema is False or len(path) > _DEEPEST:
            return
        proposals = self._proposals({} if schema is True else schema, path, None)
        for value in islice(proposals, _MOST_TRIES):
            # A constant in a long array makes a value far larger than its schema.
            self._checker.spend(len(fastjson.dumps(value)) // 100)
            if self._checker.violation(value, schema) is None:
                yield value

    def _proposals(self, schema: _Schema, path: tuple[str, ...], given: Any) -> Iterator[Any]:
        self._checker.spend()
        rest = dict(schema)
        if "$ref" in schema:
            yield from self._through(rest.pop("$ref"), rest, path, given)
        elif "allOf" in schema:
            for part in rest.pop("allOf"):
                rest = _merged(rest, self._followed(part))
            yield from self._proposals(rest, path, given)
        elif given is None and ("const" in schema or "enum" in schema):
            yield from [schema["const"]] if "const" in schema else schema["enum"]
        elif "anyOf" in schema or "oneOf" in schema:
            for arm in rest.pop("anyOf" if "anyOf" in schema else "oneOf"):
                with suppress(_NoValue):
                    yield self.first(_merged(rest, arm), path, given)
        elif "if" in schema:
            del rest["if"]
            rest["anyOf"] = [rest.pop("then", {}), rest.pop("else", {})]
            yield from self._proposals(rest, path, given)
        else:
            implied = (kind for key, kind in _IMPLIED_TYPES.items() if key in schema)
            kinds = schema.get("type") or next(implied, "object")
            for kind in kinds if type(kinds) is list else [kinds]:
                if given is None or kind == "object":
                    yield from self._of_type(kind, schema, path, given)

    def _through(
        self, reference: str, rest: _Schema, path: tuple[str, ...], given: Any
    ) -> list[Any]:
        # What the script gave has an end, so each of its levels may use a reference anew.
        visit = reference, -1 if given is None else len(path)
        if visit in self._open_references:
            return []  # A value that must hold itself has no end, so another arm must be taken.
        self._open_references.append(visit)
        try:
            target = _merged(rest, self._followed({"$ref": reference}))
            if given is not None:
                return [self._completed(target, path, given)]
            return list(islice(self._valid(target, path), 3))
        finally:
            self._open_references.pop()

    def _followed(self, schema: Any) -> Any:
        if type(schema) is not dict or "$ref" not in schema:
            return schema
        if not schema["$ref"].startswith("#"):
            raise UnusableSchema(f"refers to {schema['$ref'][:100]!r}, which is never fetched")
        target = self._checker.schema
        for key in schema["$ref"].split("/")[1:]:
            key = unquote(key).replace("~1", "/").replace("~0", "~")
            target = target[int(key) if type(target) is list else key]
        return target

    def _of_type(
        self, kind: str, schema: _Schema, path: tuple[str, ...], given: Any
    ) -> Iterator[Any]:
        if kind == "object":
            yield self._object(schema, path, given)
        elif kind == "array":
            yield self._array(schema, path)
        elif kind == "string":
            self._checker.spend(int(schema.get("minLength", 0)) // 100)
            yield from _strings(schema)
        elif kind in ("integer", "number"):
            yield from _numbers(schema, kind)
        else:
            yield from (False, True) if kind == "boolean" else (None,)

    def _object(self, schema: _Schema, path: tuple[str, ...], given: Any) -> _Schema:
        properties = schema.get("properties", {})
        value = dict(given) if type(given) is dict else {}
        keys = list(schema.get("required", ()))
        self._checker.spend(len(keys) // 2)
        if any(type(key) is not str for key in keys):
            raise UnusableSchema("is not a valid JSON Schema")
        required = set(keys)
        names = chain(properties, (f"key{number}" for number in count(1)))
        missing = max(0, schema.get("minProperties", 0) - len(keys))
        self._checker.spend(missing)
        keys += islice((key for key in names if key not in required), missing)
        for key in dict.fromkeys([*value, *keys]):
            inner = properties.get(key, schema.get("additionalProperties", {}))
            if key not in value:
                value[key] = self.first(inner, (*path, key))
            elif type(value[key]) is dict:
                value[key] = self.first(inner, (*path, key), value[key])
        return value

    def _array(self, schema: _Schema, path: tuple[str, ...]) -> list[Any]:
        path = (*path, "items")
        items = [self.first(item, path) for item in schema.get("prefixItems", ())]
        if "contains" in schema:
            items.append(self.first(schema["contains"], path))
        missing = max(0, int(schema.get("minItems", 0)) - len(items))
        self._checker.spend(missing)
        if schema.get("uniqueItems"):
            valid = self._valid(schema.get("items", {}), path)
            new = (value for value in valid if value not in items)
            for value in islice(new, missing):
                items.append(value)
            return items
        return items + [self.first(schema.get("items", {}), path) for _ in range(missing)]


def _merged(schema: _Schema, other: Any) -> _Schema:
    if type(other) is not dict:
        return schema
    merged = schema | other
    if "properties" in schema and "properties" in other:
        merged["properties"] = schema["properties"] | other["properties"]
    if "required" in schema and "required" in other:
        merged["required"] = list(dict.fromkeys(schema["required"] + other["required"]))
    return merged


def _strings(schema: _Schema) -> Iterator[Any]:
    if schema.get("format") in _FORMATS:
        yield _FORMATS[schema["format"]]
    shortest = int(schema.get("minLength", 0))
    yield "a" * shortest
    yield from schema.get("examples", ())
    if "default" in schema:
        yield schema["default"]
    # These few guesses meet the commonest patterns.
    for length in range(max(1, shortest), shortest + 11):
        yield from (letter * length for letter in ("b", "1", "A"))
    yield "00:00:00"  # zod gives a time as a pattern, with no format.


def _numbers(schema: _Schema, kind: str) -> Iterator[float]:
    # An integer is most often a count or a score, which a client may not accept as 0.
    yield from (1, 0) if kind == "integer" else (0, 1)
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    if low is not None and high is not None and high - low <= 1:
        yield from (low, high, (low + high) / 2)
    step = schema.get("multipleOf", 1)
    if low is None and high is not None:
        yield from (multiple * step for multiple in count(math.floor(high / step), -1))
    else:
        yield from (multiple * step for multiple in count(math.ceil((low or 0) / step)))
