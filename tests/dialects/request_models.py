"""The providers' own models of a request, and for each demand in one a request that breaks it.

A model is read from an SDK's TypedDicts or pydantic classes, or from botocore. `gaps` then says
which demands llmstub does not make, whether in a parser or in a table.
"""

import enum
import json
import re
import types
import typing
from collections import abc
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

import pydantic
import typing_extensions

from llmstub.engine.request import HttpRequest, ModelCall, parse_request

ANY = "any"
_SCALARS = {str: "string", bytes: "string", int: "number", float: "number", bool: "boolean"}
_SIMPLEST = {"string": "a", "number": 1, "boolean": True, ANY: "a"}
_TEXTS = ("a", "1", "s3://bucket", "1" * 12)
_UNLISTED = "unheard_of"
_LARGEST_TRIED = 100_000


@dataclass(eq=False)
class Shape:
    kind: str
    members: dict = field(default_factory=dict)
    required: set = field(default_factory=set)
    item: "Shape | None" = None
    """Of an array, or of each value of a map."""
    options: list = field(default_factory=list)
    values: list = field(default_factory=list)
    least: float | None = None
    most: float | None = None
    pattern: str = ""


_read = {}


def of_annotation(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, typing_extensions.TypeAliasType):
        return _once(
            hint, lambda shape: shape.options.append(of_annotation(hint.__value__)), "union"
        )
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return of_annotation(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return Shape("union", options=[of_annotation(a) for a in arguments if a is not type(None)])
    if origin in (typing.Literal, typing_extensions.Literal):
        return Shape(_SCALARS[type(arguments[0])], values=list(arguments))
    if origin is dict or origin is abc.Mapping:
        return Shape("object", item=of_annotation(arguments[1]))
    if origin is not None and arguments:  # The SDKs have several names for a sequence.
        return Shape("array", item=of_annotation(arguments[0]))
    if typing_extensions.is_typeddict(hint):
        return _once(hint, lambda shape: _read_typed_dict(hint, shape))
    if isinstance(hint, type) and issubclass(hint, pydantic.BaseModel):
        return _once(hint, lambda shape: _read_pydantic(hint, shape))
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return Shape("string", values=[member.value for member in hint])
    return Shape(_SCALARS.get(hint, ANY))


def _once(key, fill, kind="object"):
    """A model may hold itself."""
    if key not in _read:
        fill(_read.setdefault(key, Shape(kind)))
    return _read[key]


def _read_typed_dict(hint, shape):
    for key, member in typing_extensions.get_type_hints(hint, include_extras=True).items():
        shape.members[key] = of_annotation(member)
        if typing.get_origin(member) is typing.Required:
            shape.required.add(key)


def _read_pydantic(hint, shape):
    for name, member in hint.model_fields.items():
        shape.members[member.alias or name] = of_annotation(member.annotation)
        if member.is_required():
            shape.required.add(member.alias or name)


def of_botocore(model):
    limits = {"least": model.metadata.get("min"), "most": model.metadata.get("max")}
    if model.type_name == "list":
        return Shape("array", item=of_botocore(model.member), **limits)
    if model.type_name == "map":
        return Shape("object", item=of_botocore(model.value), **limits)
    if model.type_name in ("string", "blob"):
        values, pattern = model.metadata.get("enum", []), model.metadata.get("pattern", "")
        return Shape("string", values=values, pattern=pattern, **limits)
    if model.type_name != "structure":
        return Shape("boolean" if model.type_name == "boolean" else "number", **limits)
    if model.is_document_type:
        return Shape(ANY)
    # What travels in the path or a header is no part of the body.
    inside = {
        key: each for key, each in model.members.items() if "location" not in each.serialization
    }
    members = {key: of_botocore(each) for key, each in inside.items()}
    if model.is_tagged_union:
        return Shape("union", options=[Shape("object", {k: v}, {k}) for k, v in members.items()])
    return Shape("object", members, set(model.required_members) & members.keys())


def simplest(shape, size=None):
    """A valid value. ``size`` is its length, or for a number itself."""
    if shape.kind == "union":
        return simplest(shape.options[0])
    if shape.values:
        return shape.values[0]
    if shape.pattern and size is None:
        return next((text for text in _TEXTS if re.fullmatch(shape.pattern, text)), "a")
    size = max(1, shape.least or 1) if size is None else size
    if shape.kind == "array":
        return [simplest(shape.item)] * size
    if shape.item:
        return {f"k{number}": simplest(shape.item) for number in range(size)}
    if shape.kind == "object":
        return {key: simplest(shape.members[key]) for key in sorted(shape.required)}
    return {"string": "a" * int(size), "number": size}.get(shape.kind, _SIMPLEST[shape.kind])


def _options(shape):
    return [o for each in shape.options for o in _options(each)] if shape.options else [shape]


def probes(shape, within=()):
    """For each demand: its place and name, a value that meets it, and the same with that broken."""
    options = _options(shape)
    kinds = {option.kind for option in options}
    if ANY in kinds or shape in within:
        return
    if wrong := [v for k, v in (("object", {"a": 1}), ("number", 7)) if k not in kinds]:
        yield " type", simplest(shape), wrong[0]
    texts = [option for option in options if option.kind == "string"]
    if texts and all(option.values for option in texts):
        yield " enum", texts[0].values[0], _UNLISTED
        yield from (
            (f" lists {value}", value, _UNLISTED) for each in texts for value in each.values
        )
    for option in options:
        yield from _limits(option)
        yield from _inner(option, (*within, shape), is_variant=len(options) > 1)


def _limits(shape):
    if shape.pattern and not re.fullmatch(shape.pattern, "é"):
        yield " pattern", simplest(shape), "é"
    if shape.least is not None and (shape.least > 0 or shape.kind == "number"):
        yield " least", simplest(shape, shape.least), simplest(shape, shape.least - 1)
    if shape.most is not None and (shape.most < _LARGEST_TRIED or shape.kind == "number"):
        yield " most", simplest(shape, shape.most), simplest(shape, shape.most + 1)


def _inner(shape, within, is_variant):
    if shape.item:
        wrap = (lambda value: [value]) if shape.kind == "array" else (lambda value: {"k": value})
        for place, right, wrong in probes(shape.item, within):
            yield f"[]{place}", wrap(right), wrap(wrong)
    tags = [key for key in ("type", "role") if key in shape.members and shape.members[key].values]
    tag = {key: shape.members[key].values[0] for key in tags[:1]}
    label = f"<{tag[tags[0]]}>" if tags and is_variant else ""
    for key, member in shape.members.items():
        base = simplest(shape) | tag
        if key in tag and (is_variant or len(member.values) == 1):
            continue  # A kind of item that llmstub does not know stays accepted.
        for place, right, wrong in probes(member, within):
            yield f"{label}.{key}{place}", base | {key: right}, base | {key: wrong}
        if key in shape.required and len(shape.members) > 1:
            yield f"{label}.{key} required", base, {k: v for k, v in base.items() if k != key}


@cache
def _objections(path, body):
    request = parse_request(HttpRequest("POST", path, body=body.encode()))
    if not isinstance(request, ModelCall):
        return {request.rejection.message}
    return {refusal.message for refusal in request.refusals()}


def gaps(shape, path, base, exempt):
    """The demands for which llmstub has no objection beyond those to the request that meets them.

    ``base`` is a valid request. ``exempt`` maps globs of demands to the reason why they are not
    made. A glob that fits no gap is one itself, and so is a listed value that is refused.
    """
    usual = simplest(shape)
    found = set()
    for place, right, wrong in probes(shape):
        if type(wrong) is dict:
            right, wrong = (_laid_over(base, each, usual) for each in (right, wrong))
            if _is_gap(place, *(_objections(path, json.dumps(each)) for each in (right, wrong))):
                found.add(place.lstrip("."))
    globs = {glob: glob.replace("[]", "[[]]") for glob in exempt}
    idle = [f"idle: {g}" for g in exempt if not any(fnmatchcase(p, globs[g]) for p in found)]
    return sorted(p for p in found if not any(fnmatchcase(p, g) for g in globs.values())) + idle


def _is_gap(place, to_right, to_wrong):
    _, is_listed, value = place.partition(" lists ")
    if is_listed:  # It must not be refused in the words for a value that is not.
        return any(
            text.replace(_UNLISTED, value) in to_right for text in to_wrong if _UNLISTED in text
        )
    return to_wrong <= to_right


def _laid_over(base, request, usual):
    """The valid request, with what a probe has changed or left out."""
    kept = {key: value for key, value in base.items() if key in request or key not in usual}
    return kept | {k: v for k, v in request.items() if k not in base or v != usual.get(k)}
