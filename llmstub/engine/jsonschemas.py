"""Checking a value against a JSON Schema that a request brought, and so cannot be trusted.

No reference is fetched. A pattern runs on pydantic's regex engine, which takes linear time. A
schema that is too large, or that takes too much work, is given up on.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import StringConstraints, TypeAdapter, ValidationError

from llmstub.core import clock, fastjson, jsontext, limits
from llmstub.core.text import shorten

_HOLD_NAMES = ("properties", "$defs", "definitions", "dependentSchemas")
_HOLD_VALUES = ("enum", "const", "default", "examples", "required")
# The first two would have jsonschema use a validator without this module's limits.
_DROPPED = ("$schema", "$id", "patternProperties", "unevaluatedProperties")
# Some SDKs spell keywords as Python does.
_RESPELLED = {
    "any_of": "anyOf",
    "additional_properties": "additionalProperties",
    **{
        f"{bound}_{what}": bound + what.title()
        for bound in ("min", "max")
        for what in ("items", "length", "properties")
    },
}
# A match cannot be interrupted, and takes as long as the pattern times the text.
_LONGEST_MATCHED = 2000

_PLAIN_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_ANNOTATIONS = ("description", "title", "default", "examples", "format", "$schema")
_LONGEST_PLAIN_LIST = 100

# Validators are shared, so a keyword finds here whose allowance it spends.
_checker: ContextVar["Checker"] = ContextVar("checker")


class UnusableSchema(Exception):
    """Its text says why, and follows the words "the schema"."""


class Checker:
    """One schema, with one allowance of work for all that is checked against it."""

    def __init__(self, schema: Any) -> None:
        spelled = fastjson.dumps(schema)
        if len(spelled) > limits.SCHEMA_BYTES:
            raise UnusableSchema(f"is larger than {limits.SCHEMA_BYTES // limits.MB} MB")
        if type(schema) not in (dict, bool):
            raise UnusableSchema("is not a valid JSON Schema")
        try:
            self._validator = _validator(spelled)
        except (RecursionError, ValueError):
            raise UnusableSchema("is nested too deeply") from None
        self.schema = self._validator.schema
        self._steps_left = limits.SCHEMA_STEPS
        self._deadline = clock.monotonic() + limits.SCHEMA_SECONDS

    def spend(self, steps: int = 1) -> None:
        self._steps_left -= max(0, steps)
        if self._steps_left < 0 or clock.monotonic() > self._deadline:
            raise UnusableSchema("takes too much work, as a circular one would")

    def violation(self, value: Any, part: Any = None) -> str | None:
        """How a value breaks the schema, or that part of it. It is None for a valid value."""
        from jsonschema.exceptions import best_match

        validator = self._validator if part is None else self._validator.evolve(schema=part)
        token = _checker.set(self)
        try:
            error = best_match(validator.iter_errors(value))
        except UnusableSchema:
            raise
        except RecursionError:
            raise UnusableSchema("is circular") from None
        except Exception as cause:  # A schema that is not valid can make jsonschema raise anything.
            raise UnusableSchema(f"cannot be read: {shorten(str(cause), 120)}") from None
        finally:
            _checker.reset(token)
        if error is None:
            return None
        where = ".".join(map(str, error.absolute_path))
        return shorten(f"{where}: {error.message}" if where else error.message, 300)


def violation(schema: Any, text: str) -> str | None:
    """How a JSON text breaks a schema. It is None if it does not, or if that cannot be told."""
    with suppress(ValueError, RecursionError):
        if _is_plainly_valid(fastjson.loads(text), schema):
            return None
    try:
        return Checker(schema).violation(jsontext.loads(text))
    except UnusableSchema:
        return None
    except ValueError:
        return "it is not JSON"


def _is_plainly_valid(value: Any, schema: Any) -> bool:
    """Whether the commonest keywords alone show a value to be valid. False means "not sure".

    jsonschema takes longer over one small value than llmstub does over all the rest of a call.
    """
    if type(schema) is not dict:
        return False
    for keyword, wanted in schema.items():
        if keyword not in _ANNOTATIONS and not _plainly_meets(value, keyword, wanted, schema):
            return False
    return True


def _plainly_meets(value: Any, keyword: str, wanted: Any, schema: dict[str, Any]) -> bool:
    if keyword == "type" and type(wanted) is str:
        return type(value) in _PLAIN_TYPES.get(wanted, ())
    if keyword == "items" and type(value) is list:
        return all(_is_plainly_valid(item, wanted) for item in value)
    is_short_list = type(wanted) is list and len(wanted) <= _LONGEST_PLAIN_LIST
    if keyword == "enum" and is_short_list:
        return type(value) is str and value in wanted
    if type(value) is not dict:
        return False
    if keyword == "required" and is_short_list:
        return all(type(key) is str and key in value for key in wanted)
    if keyword == "properties" and type(wanted) is dict:
        return all(_is_plainly_valid(value[key], wanted[key]) for key in value if key in wanted)
    if keyword == "additionalProperties" and type(schema.get("properties")) is dict:
        return bool(value.keys() <= schema["properties"].keys())
    return False


@lru_cache(maxsize=32)
def _validator(schema: bytes) -> Any:
    """Agents send the same schemas with every call."""
    from referencing import Registry

    return _validator_class()(_normalized(jsontext.loads(schema)), registry=Registry())


@cache
def _validator_class() -> Any:
    # jsonschema is slow to import, and most runs never need it.
    from jsonschema import Draft202012Validator, validators

    keywords = {**Draft202012Validator.VALIDATORS, "pattern": _pattern, "multipleOf": _multiple_of}
    extend: Callable[..., Any] = validators.extend
    return extend(Draft202012Validator, {name: _limited(check) for name, check in keywords.items()})


def _limited(check: Callable[..., Any]) -> Callable[..., Any]:
    def limited(validator: Any, wanted: Any, value: Any, schema: Any) -> Any:
        checker = _checker.get()
        checker.spend()
        if wanted is True and type(value) is list:  # uniqueItems may compare every pair.
            checker.spend(len(value) ** 2 // 100)
        elif type(wanted) is list and wanted is not schema.get("enum"):
            # An arm that is true or false has no keyword to count.
            checker.spend(len(wanted) // 2)
        return check(validator, wanted, value, schema)

    return limited


def _normalized(schema: Any) -> Any:
    """A copy in today's JSON Schema, from the older and OpenAPI forms that clients also send."""
    if type(schema) is list:
        return list(map(_normalized, schema))
    if type(schema) is not dict:
        return schema
    copy: dict[str, Any] = {}
    for spelled, value in schema.items():
        key: str = _RESPELLED.get(spelled) or spelled
        if key in _HOLD_NAMES and type(value) is dict:
            copy[key] = {name: _normalized(inner) for name, inner in value.items()}
        elif key == "type" and type(value) is str:
            copy[key] = value.lower()
        elif key.startswith(("min", "max")) and type(value) is str:
            copy[key] = jsontext.loads_or(value, value)
        elif key == "items" and type(value) is list:
            copy["prefixItems"] = _normalized(value)
        elif key.startswith("exclusiveM") and type(value) is bool:
            continue
        elif key not in _DROPPED:
            copy[key] = value if key in _HOLD_VALUES else _normalized(value)
    if schema.get("type") in ("INTEGER", "NUMBER") and type(copy.get("enum")) is list:
        # In this form of schema, an enum's values can only be strings.
        copy["enum"] = [jsontext.loads_or(str(item), item) for item in copy["enum"]]
    if "patternProperties" in schema:
        copy.pop("additionalProperties", None)
    if schema.get("nullable") is True:
        return {"anyOf": [copy, {"type": "null"}]}
    return copy


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[Exception]:
    """jsonschema allows for no rounding, and so refuses 19.99 as a multiple of 0.01."""
    import jsonschema

    if type(value) in (int, float):
        times = value / step
        if not math.isclose(times, round(times), rel_tol=1e-14):
            yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step!r}")


def _pattern(validator: Any, pattern: Any, value: Any, schema: Any) -> Iterator[Exception]:
    import jsonschema

    if type(value) is str and _matches(pattern, value) is False:
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _matches(pattern: str, text: str) -> bool | None:
    """It is None for a pattern that cannot run in linear time, as one with a lookahead."""
    if max(len(pattern), len(text)) > _LONGEST_MATCHED:
        return None
    try:
        adapter: TypeAdapter[str] = TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])
        adapter.validate_python(text)
    except ValidationError:
        return False
    except Exception:
        return None
    return True
