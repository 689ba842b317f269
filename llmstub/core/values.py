"""Values that arrive as text, from a flag, a variable or a query, or as a keyword."""

from llmstub.core import limits
from llmstub.core.errors import UsageError
from llmstub.core.text import quote


def flag(given: str | bool, name: str) -> bool:
    text = str(given)
    if text.lower() in ("1", "true", "yes", "on"):
        return True
    if text.lower() in ("0", "false", "no", "off"):
        return False
    raise UsageError(f"{name} must be true or false, not {quote(text, 60)}.")


def seconds(text: str | float, name: str) -> float:
    try:
        if 0 <= float(text) <= limits.SECONDS:
            return float(text)
    except (ValueError, TypeError):
        pass
    raise UsageError(f"{name} must be a number of seconds, not {quote(str(text), 60)}.")


def whole(given: str | int, name: str, least: int = 0, most: int = 10**18) -> int:
    text = str(given)
    try:
        if least <= int(text) <= most:
            return int(text)
    except ValueError:
        pass
    span = ""
    if most < 10**18:
        span = f" from {least} to {most}"
    elif least >= 0:
        span = f" from {least} up"
    raise UsageError(f"{name} must be a whole number{span}, not {quote(text, 60)}.")
