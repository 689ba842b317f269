"""From strings, data or a file to a Script, or to an error that names the place."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from llmstub.core import jsontext
from llmstub.core.errors import ScriptError
from llmstub.core.text import shorten
from llmstub.script import document, sense, shape
from llmstub.script.document import Document, Path, Wrong
from llmstub.script.model import Script
from llmstub.script.strings import parse_step

# Keys for which null is a value, and those that mean something with none.
_MAY_BE_NULL = ("json", "expect", "when")
_DEFAULTS = {"finish": "done", "hold": "default"}


def from_steps(steps: Sequence[Any], options: Mapping[str, Any] | None = None) -> Script:
    return load(Document({"steps": steps}), options)


def from_file(path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Script:
    return load(document.read_file(os.fspath(path)), options)


def load(source: Document, options: Mapping[str, Any] | None = None) -> Script:
    """``options`` override the script's own."""
    listed = isinstance(source.data, list)
    try:
        if not listed and not isinstance(source.data, Mapping):
            kind = jsontext.kind_of(source.data)
            raise Wrong((), f"a script is a list of steps or a mapping with steps, not {kind}.")
        data = document.plain(
            {**({"steps": source.data} if listed else source.data), **(options or {})}
        )
        data = _expanded(data)
        try:
            shape.check_shape(data)
        except shape.WrongType as wrong:
            for path, number in wrong.whole_numbers.items():
                _put(data, path, number)
            for path in wrong.not_text:
                if (spelling := source.spellings.get(path[listed:])) is not None:
                    _put(data, path, spelling)
            shape.check_shape(data)
        sense.check_script(data)
    except Wrong as wrong:
        place = ", ".join(filter(None, (source.place(wrong.path[listed:]), _name(wrong.path))))
        raise ScriptError(f"{place or 'The script'}: {wrong.message}", wrong.hint) from None
    for step in data.get("steps", []) + data.get("rules", []):
        if "hang" in step:
            step["hang"] = float(step["hang"])
    return Script(data)


def _expanded(data: dict[str, Any]) -> dict[str, Any]:
    """The script with its short forms written out and its null keys left out."""
    data = {key: value for key, value in data.items() if value is not None and key != "$schema"}
    for group in ("steps", "rules"):
        if isinstance(data.get(group), list):
            data[group] = [_step(step, (group, at)) for at, step in enumerate(data[group])]
    return data


def _step(step: Any, path: Path) -> dict[str, Any]:
    if isinstance(step, str):
        step = document.plain(parse_step(step, path), path)
    if not isinstance(step, dict):
        raise Wrong(path, f"it must be a string or a mapping, not {jsontext.kind_of(step)}.")
    known = shape.Step.__annotations__
    return {
        key: _DEFAULTS.get(key) if value is None else value
        for key, value in step.items()
        if value is not None or key in _DEFAULTS or key in _MAY_BE_NULL or key not in known
    }


def _put(data: Any, path: Path, value: object) -> None:
    for key in path[:-1]:
        data = data[key]
    data[path[-1]] = value


def _name(path: Path) -> str:
    """``step 2, key 'expect.contains'``: people count steps from 1."""
    parts = []
    if len(path) > 1 and isinstance(path[1], int) and path[0] in ("steps", "rules"):
        parts.append(f"{str(path[0])[:-1]} {path[1] + 1}")
        path = path[2:]
    if path:
        parts.append(f"key {shorten('.'.join(map(str, path)), 100)!r}")
    return ", ".join(parts)
