"""Walking a JSON Schema that may be of any shape."""

from llmstub.dialects.shapes import Json

Path = tuple[str, ...]

_HOLD_ONE = ("items", "additionalProperties")
_HOLD_A_LIST = ("anyOf", "any_of", "oneOf", "allOf", "prefixItems", "items")
_HOLD_NAMES = ("properties", "$defs", "definitions")
_HOLD_SCHEMAS = frozenset((*_HOLD_ONE, *_HOLD_A_LIST, *_HOLD_NAMES))


def subschemas(schema: object) -> list[tuple[Path, Json]]:
    """The schema and all those in it, outer ones first."""
    found: list[tuple[Path, Json]] = [((), schema)] if type(schema) is dict else []
    for path, node in found:  # The list grows meanwhile.
        for key, value in node.items():
            if key not in _HOLD_SCHEMAS:
                continue
            if type(value) is dict and key in _HOLD_ONE:
                found.append(((*path, key), value))
            elif type(value) is (dict if key in _HOLD_NAMES else list):
                for name, inner in value.items() if type(value) is dict else enumerate(value):
                    if type(inner) is dict:
                        found.append(((*path, key, str(name)), inner))
    return found


def types_of(node: Json) -> list[object]:
    types = node.get("type")
    return types if type(types) is list else [types]
