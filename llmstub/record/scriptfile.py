"""A script file that is valid at every moment while it is written.

It is only ever replaced, never changed in place. So that a recording need not write all its steps
anew for each call, the replaced file is kept under a hidden name, and is brought up to date to
replace the next.
"""

import os
from contextlib import suppress

from llmstub.core import jsontext, limits
from llmstub.core.errors import ScriptError, Unavailable, UsageError, reason
from llmstub.core.text import shared_start
from llmstub.record.steps import Recorded, Step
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
        self._calls: dict[int, bytes] = {}
        """The step of each call, under the comments that say what it left out."""
        self._with_step: set[int] = set()
        self._size = 0
        folder, name = os.path.split(self.path)
        self._spare_path = os.path.join(folder, f".{name}.{os.getpid()}.new")
        self._in_spare: list[bytes] = []
        self._in_file: list[bytes] = []
        """The pieces that each of the two files is made of."""
        self._written_as: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self._with_step)

    def put(self, order: int, call: Recorded) -> None:
        """Steps are kept in the order their calls came, whichever was answered first."""
        data = (self._comments(call) + self._text(call.step)).encode()
        size = self._size + _size_of(data) - _size_of(self._calls.get(order, b""))
        if size > limits.SCRIPT_BYTES:
            raise ScriptError(
                f"With step {len(self) + 1} the script would pass the limit of "
                f"{limits.SCRIPT_BYTES // limits.MB} MB, and could not be loaded.",
                "Make several scripts of it.",
            )
        self._calls[order], self._size = data, size
        if call.step:
            self._with_step.add(order)
        else:
            self._with_step.discard(order)

    def _comments(self, call: Recorded) -> str:
        if self._is_json:
            return ""
        # YAML forbids some characters even in a comment, so only printable ones stay.
        lines = ("".join(filter(str.isprintable, message)) for message in call.messages())
        return "".join(f"# {line}\n" for line in lines)

    def _text(self, step: Step | None) -> str:
        if not step:
            return ""
        try:
            loader.from_steps([step])
        except ScriptError as error:
            raise ScriptError(f"An answer cannot be made a step. {error.message}") from None
        return jsontext.dumps(step, spaced=True) if self._is_json else dump_yaml([step])

    def save(self) -> None:
        pieces = self._pieces()
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self._write_spare(pieces)
            self._swap()
        except OSError as error:
            raise Unavailable(f"Cannot write {self.path}: {reason(error)}.") from None
        self._in_file = pieces

    def close(self) -> None:
        with suppress(OSError):
            os.remove(self._spare_path)

    def _pieces(self) -> list[bytes]:
        steps = [self._calls[order] for order in sorted(self._calls) if self._calls[order]]
        if not self._with_step:
            return [*steps, b'{"steps": [], "then": "fail"}\n']
        if not self._is_json:
            return steps
        separated = [piece for step in steps for piece in (b",\n  ", step)]
        return [b"[\n  ", *separated[1:], b"\n]\n"]

    def _write_spare(self, pieces: list[bytes]) -> None:
        """Write from the first piece that the spare file lacks."""
        held = self._in_spare if os.path.exists(self._spare_path) else []
        self._in_spare = []
        kept = shared_start(held, pieces)
        with open(self._spare_path, "r+b" if kept else "wb") as file:
            file.seek(sum(map(len, pieces[:kept])))
            file.writelines(pieces[kept:])
            file.truncate()

    def _swap(self) -> None:
        """The replaced file becomes the spare, if nobody else has changed or linked it."""
        replaced = f"{self._spare_path}.old"
        try:
            is_reusable = _identity(self.path) == self._written_as
            if is_reusable:
                os.link(self.path, replaced)
        except OSError:
            is_reusable = False
        os.replace(self._spare_path, self.path)
        self._written_as = _identity(self.path)
        if is_reusable:
            os.replace(replaced, self._spare_path)
            self._in_spare = self._in_file


def _identity(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_nlink, status.st_size, status.st_mtime_ns


def _size_of(step: bytes) -> int:
    """Its bytes in the file, with room for the punctuation around it."""
    return len(step) + 8 if step else 0
