"""A script file that is valid at every moment while it is written."""

import os
from typing import Any

from llmstub.core import jsontext, limits
from llmstub.core.errors import ScriptError, Unavailable, UsageError, reason
from llmstub.script import loader
from llmstub.script.yamlfile import dump_yaml


class ScriptFile:
    def __init__(self, path: str, force: bool) -> None:
        self.path = os.path.abspath(path)
        if os.path.lexists(path) and not force:
            raise UsageError(
                f"{path} already exists.", "Give another --out, or --force to replace it."
            )
        self._is_json = path.lower().endswith(".json")
        self._steps: dict[int, str] = {}
        self._size = 0

    def __len__(self) -> int:
        return len(self._steps)

    def put(self, order: int, step: dict[str, Any]) -> None:
        """Steps are kept in the order their calls came, whichever was answered first."""
        try:
            loader.from_steps([step])
        except ScriptError as error:
            raise ScriptError(f"An answer cannot be made a step. {error.message}") from None
        text = jsontext.dumps(step, spaced=True) if self._is_json else dump_yaml([step])
        size = self._size + _size_of(text) - _size_of(self._steps.get(order, ""))
        if size > limits.SCRIPT_BYTES:
            raise ScriptError(
                f"With step {order + 1} the script would pass the limit of "
                f"{limits.SCRIPT_BYTES // limits.MB} MB, and could not be loaded.",
                "Make several scripts of it.",
            )
        self._steps[order], self._size = text, size

    def save(self) -> None:
        steps = [self._steps[order] for order in sorted(self._steps)]
        if not steps:
            text = '{"steps": [], "then": "fail"}\n'
        elif self._is_json:
            text = "[\n  " + ",\n  ".join(steps) + "\n]\n"
        else:
            text = "".join(steps)
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            temporary = f"{self.path}.{os.getpid()}.new"
            with open(temporary, "wb") as file:
                file.write(text.encode())
            os.replace(temporary, self.path)
        except OSError as error:
            raise Unavailable(f"Cannot write {self.path}: {reason(error)}.") from None


def _size_of(step: str) -> int:
    """Its bytes in the file, with room for the punctuation around it."""
    return len(step.encode()) + 8 if step else 0
