"""From strings, data or a file to a Script, or to an error that names the place."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from llmstub.core import jsontext, names
from llmstub.core.errors import ScriptError, UsageError
from llmstub.core.text import quote, shorten, suggest
from llmstub.script import document, files, library, validate
from llmstub.script.document import Document, Path, ScriptIssue
from llmstub.script.model import Script
from llmstub.script.schema import Step, keys_of

Options = Mapping[str, Any]
GivenStep = str | Mapping[str, Any]
FilePath = str | os.PathLike[str]

# For most keys null is the same as leaving the key out, but not for these.
_NULL_MEANS = {"finish": "done", "hold": "default", "json": None, "expect": None, "when": None}
_STEP_KEYS = keys_of(Step)


def from_steps(steps: Sequence[Any], options: Options | None = None) -> Script:
    return load(Document({"steps": steps}), options)


def from_data(data: Options) -> Script:
    return load(Document(data))


def from_file(path: FilePath, options: Options | None = None) -> Script:
    return load(files.read_file(os.fspath(path)), options)


def from_saved(path: str, options: Options) -> Script:
    """A stub's saved script. It was within the limit when it was given, but is saved indented."""
    return load(files.read_file(path, os.path.getsize(path)), options)


def from_arguments(
    steps: Sequence[Any], file: FilePath | None, name: str | None, options: Options
) -> Script:
    """The script that Python's arguments give: steps, a file, or a name to look up."""
    options = {key: value for key, value in options.items() if value is not None}
    if len(steps) == 1 and isinstance(steps[0], list | tuple):
        steps = steps[0]
    if steps and (file or "steps" in options):
        raise UsageError("Give steps or a script, not both.")
    if steps or (file is None and (name is None or options.keys() & {"steps", "rules", "agents"})):
        return from_steps(steps, options)
    wanted = os.fspath(file or name or "")
    is_file = wanted.endswith(library.ENDINGS) or (file and os.path.isfile(wanted))
    if names.is_name(wanted) and not is_file:
        wanted = library.require(wanted, os.environ.get("LLMSTUB_STEPS_DIR"))
    return from_file(wanted, options)


def load(source: Document, options: Options | None = None) -> Script:
    """``options`` override the script's own, but ``allow`` adds to it."""
    is_list = isinstance(source.data, list)

    def in_source(path: Path) -> Path:
        return path[1:] if is_list else path

    try:
        data = _expanded({"steps": source.data} if is_list else source.data, options or {})
        try:
            script = Script.model_validate(data)
        except ValidationError as error:
            for mismatch in validate.mismatches(error, data):
                _respell(data, mismatch, source.spellings.get(in_source(mismatch.path)))
            script = _validated(data)
        validate.check_script(script)
    except ScriptIssue as issue:
        parts = (source.locate(in_source(issue.path)), _name(issue.path))
        where = ", ".join(filter(None, parts)) or "The script"
        raise ScriptError(f"{where}: {issue.message}", issue.hint) from None
    for step in script.all_steps:
        if step.hang is not None:
            step.written["hang"] = step.hang  # The log has it as a float, however it was typed.
    return script


def with_defaults(script: Script, defaults: Options) -> Script:
    """The script with those options that it does not set itself. ``allow`` adds to its own."""
    data = _overridden(defaults, script.written)
    return script if data == script.written else from_data(data)


def _overridden(given: Options, options: Options) -> dict[str, Any]:
    merged = {**given, **options}
    first, second = given.get("allow"), options.get("allow")
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        merged["allow"] = [*(code for code in first if code not in second), *second]
    return merged


def _validated(data: Options) -> Script:
    try:
        return Script.model_validate(data)
    except ValidationError as error:
        raise validate.explain(validate.mismatches(error, data)) from None


def _expanded(given: Any, options: Options) -> dict[str, Any]:
    """A copy of the script with its short forms written out and its null keys left out."""
    if not isinstance(given, Mapping):
        kind = jsontext.kind_of(given)
        raise ScriptIssue((), f"a script is a list of steps or a mapping with steps, not {kind}.")
    data = document.plain(_overridden(given, options))
    data = {key: value for key, value in data.items() if value is not None and key != "$schema"}
    _expand_steps(data, ("steps",))
    _expand_steps(data, ("rules",))
    if isinstance(data.get("agents"), dict):
        for name, agent in data["agents"].items():
            _expand_steps(agent, ("agents", name, "steps"))
    if isinstance(data.get("effects"), dict):
        data["effects"] = {name: {} if r is None else r for name, r in data["effects"].items()}
    return data


def _expand_steps(holder: Any, path: Path) -> None:
    key = path[-1]
    if isinstance(holder, dict) and isinstance(holder.get(key), list):
        holder[key] = [_step(step, (*path, index)) for index, step in enumerate(holder[key])]


def _step(step: Any, path: Path) -> dict[str, Any]:
    if isinstance(step, str):
        step = document.plain(_short_step(step, path), path)
    if not isinstance(step, dict):
        raise ScriptIssue(path, f"it must be a string or a mapping, not {jsontext.kind_of(step)}.")
    expanded = {}
    for key, value in step.items():
        if key == "auto" and value is False:
            continue
        if value is not None or key not in _STEP_KEYS:
            expanded[key] = value
        elif key in _NULL_MEANS:
            expanded[key] = _NULL_MEANS[key]
    return expanded


def _respell(data: Any, mismatch: validate.Mismatch, as_typed: str | None) -> None:
    """Mend a value whose meaning is plain: ``10.0`` for 10, or text that YAML took for a number."""
    path, kind, value, _ = mismatch
    if kind == "int_type" and type(value) is float and value.is_integer():
        value = int(value)
    elif kind == "string_type" and as_typed is not None and "args" not in path:
        value = as_typed
    else:
        return
    for key in path[:-1]:
        data = data[key]
    data[path[-1]] = value


def _name(path: Path) -> str:
    """The path as people say it, such as ``step 2, key 'expect.contains'``."""
    parts = []
    if len(path) > 1 and path[0] == "agents":
        parts.append(f"agent {shorten(str(path[1]), 100)!r}")
        path = path[2:]
    elif len(path) > 1 and path[0] == "effects":
        parts.append(f"effect {shorten(str(path[1]), 100)!r}")
        path = path[2:]
    if len(path) > 1 and isinstance(path[1], int) and path[0] in ("steps", "rules"):
        parts.append(f"{str(path[0]).removesuffix('s')} {path[1] + 1}")
        path = path[2:]
    if path:
        parts.append(f"key {shorten('.'.join(map(str, path)), 100)!r}")
    return ", ".join(parts)


# The short form of a step, such as tool:terminal:{"command": "ls"}.


_USAGE = re.compile(r"@usage=([0-9]{1,15}),([0-9]{1,15})\Z")


def _short_step(text: str, path: Path) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            step: dict[str, Any] = _json(text, "the step")
            return step
        kind, colon, rest = text.partition(":")
        if kind not in _FORMS:
            hint = suggest(kind, _FORMS)
            if text.endswith(library.ENDINGS):
                hint = "A file goes in --script, or in Python in script=."
            elif not colon:
                hint += " Plain text is reply:TEXT."
            raise ScriptIssue(path, f"{quote(kind, 60)} is not a kind of step.", hint)
        parse, form = _FORMS[kind]
        may_be_empty = kind in ("finish", "hold", "auto") or text == "reply:"
        if not rest and not may_be_empty:
            raise ValueError(f"{kind} needs a value: {form}")
        return parse(rest)
    except ScriptIssue:
        raise
    except ValueError as error:
        raise ScriptIssue(path, f"{error}.") from None


def _json(text: str, what: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError as error:
        raise ValueError(f"{quote(text, 80)} is not valid JSON for {what}: {error}") from None


def _number(text: str, pattern: str, wanted: str) -> str:
    if not re.fullmatch(pattern, text.strip()):
        raise ValueError(f"{wanted}, not {quote(text, 60)}")
    return text


def _reply(rest: str) -> dict[str, Any]:
    if usage := _USAGE.search(rest):
        return {"reply": rest[: usage.start()], "usage": [int(usage[1]), int(usage[2])]}
    return {"reply": rest}


def _tool(rest: str) -> dict[str, Any]:
    name, _, text = rest.partition(":")
    if not text:
        return {"tool": name}
    args = _json(text, "the arguments")
    if not isinstance(args, dict):
        raise ValueError(f"the arguments must be a JSON object, not {jsontext.kind_of(args)}")
    return {"tool": name, "args": args}


def _auto(rest: str) -> dict[str, Any]:
    if rest:
        raise ValueError("auto takes no value")
    return {"auto": True}


def _hang(rest: str) -> dict[str, Any]:
    seconds = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
    return {"hang": float(_number(rest, seconds, "hang needs a number of seconds"))}


def _status(rest: str) -> dict[str, Any]:
    code, _, text = rest.partition(":")
    step = {"status": int(_number(code, "[0-9]{3}", "status needs a three-digit code"))}
    return {**step, "body": _json(text, "the body")} if text else step


_FORMS: dict[str, tuple[Callable[[str], dict[str, Any]], str]] = {
    "reply": (_reply, "reply:TEXT"),
    "tool": (_tool, "tool:NAME[:JSON]"),
    "finish": (lambda rest: {"finish": rest or "done"}, "finish[:TEXT]"),
    "auto": (_auto, "auto"),
    "hang": (_hang, "hang:SECS"),
    "hold": (lambda rest: {"hold": rest or "default"}, "hold[:GATE]"),
    "status": (_status, "status:CODE[:JSON]"),
    "error": (lambda rest: {"error": rest}, "error:KIND"),
    "fault": (lambda rest: {"fault": rest}, "fault:KIND"),
}
