"""The types, ranges and enums of a request's fields, as a table that a dialect fills in.

A field that the table lacks is accepted, whatever it holds.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from llmstub.core import jsontext
from llmstub.core.text import shorten
from llmstub.dialects.rules import Mistake
from llmstub.dialects.shapes import At, dotted


@dataclass(frozen=True, slots=True)
class Field:
    types: tuple[type, ...] = ()
    """If there are none, any type will do."""
    least: float | None = None
    most: float | None = None
    """It bounds a number, or the length of a text, an array or an object."""
    values: Collection[str] = ()
    members: Mapping[str, "Field"] = field(default_factory=dict)
    variants: Mapping[str, "Field"] = field(default_factory=dict)
    """By the value of an object's ``tag``, what more it must meet."""
    tag: str = "type"
    item: "Field | None" = None
    """Each item of an array, or each value of an object whose keys are free."""
    pattern: str = ""
    """A regex that the whole of a text must match."""
    is_required: bool = False
    may_be_null: bool = True


ANYTHING = Field()
BOOLEAN = Field((bool,))
OBJECT = Field((dict,))
TEXT = Field((str,))
TEXTS = Field((list,), item=TEXT)


def number(least: float | None = None, most: float | None = None) -> Field:
    return Field((float, int), least, most)


def integer(least: int | None = None, most: int | None = None) -> Field:
    return Field((int,), least, most)


def string(longest: int | None = None, shortest: int | None = None, pattern: str = "") -> Field:
    return Field((str,), shortest, longest, pattern=pattern)


def enum(*values: str) -> Field:
    return Field((str,), values=values)


def array(
    item: Field | None = None, longest: int | None = None, shortest: int | None = None
) -> Field:
    return Field((list,), shortest, longest, item=item)


def map_of(value: Field, longest: int | None = None) -> Field:
    return Field((dict,), most=longest, item=value)


def holding(**members: Field) -> Field:
    return Field((dict,), members=members)


def by_type(common: Field = OBJECT, /, **variants: Field) -> Field:
    """An object that must meet ``common``, and the variant that its type names."""
    return replace(common, variants=variants)


def required(shape: Field) -> Field:
    return replace(shape, is_required=True)


def not_null(shape: Field) -> Field:
    return replace(shape, may_be_null=False)


def or_string(shape: Field) -> Field:
    return replace(shape, types=(*shape.types, str))


_WHAT_HAS_A_LENGTH: dict[type, str] = {str: "string", list: "array", dict: "object"}


def mistakes_in(
    value: Any, shape: Field, path: tuple[At, ...] = (), spell: Callable[[str], str] = str
) -> Iterator[Mistake]:
    """``spell`` turns a key of the request into the table's spelling of it."""
    kind = type(value)
    if shape.types and kind not in shape.types:
        is_whole_number = kind is float and value.is_integer() and int in shape.types
        if not is_whole_number:
            wanted = jsontext.KINDS[shape.types[0]]
            yield _mistake("wrong_type", value, path, wanted=wanted, noun=wanted.split()[-1])
            return
    if kind is str and shape.values and value not in shape.values:
        *others, last = (f"'{known}'" for known in shape.values)
        yield _mistake("not_listed", value, path, others=", ".join(others), last=last)
    elif shape.least is not None or shape.most is not None:
        yield from _out_of_bounds(value, shape, path)
    if kind is str and shape.pattern and not re.fullmatch(shape.pattern, value):
        yield _mistake("no_match", value, path, pattern=shape.pattern)
    if kind is dict:
        if type(tag := value.get(shape.tag)) is str and tag in shape.variants:
            yield from mistakes_in(value, shape.variants[tag], path, spell)
        for key, inner in value.items():
            member = shape.members.get(spell(key), shape.item)
            if member and (inner is not None or not member.may_be_null):
                yield from mistakes_in(inner, member, (*path, spell(key)), spell)
        for key, member in shape.members.items():
            if member.is_required and value.get(key) is None:
                yield _mistake("missing", None, (*path, key))
    elif kind is list and shape.item:
        for index, item in enumerate(value):
            yield from mistakes_in(item, shape.item, (*path, index), spell)


def _out_of_bounds(value: Any, shape: Field, path: tuple[At, ...]) -> Iterator[Mistake]:
    if type(value) is str and shape.types[0] is not str:
        return  # The bounds are those of the field's other type.
    measured = _WHAT_HAS_A_LENGTH.get(type(value))
    size = len(value) if measured else value
    what = measured or ("decimal" if float in shape.types else "integer")
    facts = {"least": shape.least, "most": shape.most, "size": size, "what": what}
    if shape.least is not None and size < shape.least:
        yield _mistake("too_small", value, path, **facts)
    elif shape.most is not None and size > shape.most:
        yield _mistake("too_long" if measured else "too_large", value, path, **facts)


def _mistake(name: str, value: Any, path: tuple[At, ...], **facts: Any) -> Mistake:
    shown = value if type(value) is str else jsontext.dumps(value)
    facts |= {"path": dotted(path), "dots": ".".join(map(str, path)), "key": path[-1]}
    return name, facts | {"value": shorten(shown, 100), "got": jsontext.kind_of(value)}
