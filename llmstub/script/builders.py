"""Steps from Python. Each builder returns a plain mapping and takes any further step keys."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel


def reply(text: str | BaseModel | None = None, **keys: Any) -> dict[str, Any]:
    """Answer with assistant text, or with a value as JSON: ``json=``, or a pydantic model."""
    if isinstance(text, BaseModel):
        return reply(json=text, **keys)
    if "json" in keys:
        keys["json"] = _plain(keys["json"])
    return keys if text is None and "json" in keys else {"reply": text, **keys}


def _plain(value: Any) -> Any:
    """A value with each pydantic model in it as a real model would have to write that."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def tool(
    name: str, args: Mapping[str, Any] | BaseModel | str | None = None, **keys: Any
) -> dict[str, Any]:
    """Call one tool. ``args`` as a string is sent as written, valid JSON or not."""
    return {"tool": name, **({} if args is None else {"args": _plain(args)}), **keys}


def finish(text: str = "done", **keys: Any) -> dict[str, Any]:
    """End the run: call the tool ``finish`` if the request offers it, else reply."""
    return {"finish": text, **keys}


def hang(seconds: float, **keys: Any) -> dict[str, Any]:
    """Send nothing for that long, then the rest of the step."""
    return {"hang": seconds, **keys}


def hold(gate: str = "default", **keys: Any) -> dict[str, Any]:
    """Send nothing until the gate is released, then the rest of the step."""
    return {"hold": gate, **keys}


def status(code: int, body: Any = None, **keys: Any) -> dict[str, Any]:
    """Answer with that status, and the provider's own error body unless ``body`` is given."""
    return {"status": code, **({} if body is None else {"body": body}), **keys}


def error(kind: str, **keys: Any) -> dict[str, Any]:
    """Answer with a named provider error, such as ``rate_limit``."""
    return {"error": kind, **keys}


def fault(kind: str, **keys: Any) -> dict[str, Any]:
    """Break the delivery, as with ``cut`` or ``reset``."""
    return {"fault": kind, **keys}
