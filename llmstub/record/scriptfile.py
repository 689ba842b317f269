"""A script file that is valid at every moment while it is written.

It is only ever replaced, never changed in place. So that a recording need not write all its steps
anew for each call, the replaced file is kept under a hidden name, and is brought up to date to
replace the next.
"""

import os
from contextlib import suppress

from llmstub.core import jsontext, limits
from llmstub.core.errors import ScriptError, Unavailable, UsageError
from llmstub.core.text import shared_start
from llmstub.log.userfile import UserFile
from llmstub.record.steps import Recorded, Step
from llmstub.script import loader
from llmstub.script.yamlfile import dump_yaml


class ScriptFile:
    def __init__(self, path: str, force: bool) -> None:
        self._file = UserFile(path, "--out")
        self.path = self._file.path
        if os.path.lexists(path) and not force and not self._file.is_stream:
            raise UsageError(
                f"{path} already exists.", "Give another --out, or --force to replace it."
            )
        self._is_json = path.lower().endswith(".json")
        self._calls: dict[int, bytes] = {}
        """The step of each call, under the comments that say what it left out."""
        self._with_step: set[int] = set()
        self._size = 0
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

    def write(self) -> None:
        """Write all the steps, once and for all."""
        self._file.write(self._pieces())

    def save(self) -> None:
        """Write the steps so far, from the first piece that the spare file lacks."""
        if self._file.is_stream:  # It could not take them back, so it waits for ``close``.
            return
        pieces, spare = self._pieces(), self._file.spare
        kept = shared_start(self._in_spare if spare.exists() else [], pieces)
        self._in_spare = []
        # The replaced file becomes the spare, if nobody else has changed or linked it.
        replaced = spare.with_suffix(".old")
        with suppress(OSError):
            if _identity(self.path) == self._written_as:
                os.link(self._file.real, replaced)
        try:
            self._file.write(pieces[kept:], start=sum(map(len, pieces[:kept])))
            with suppress(OSError):
                self._written_as = _identity(self.path)
                replaced.replace(spare)
                self._in_spare = self._in_file
        finally:
            with suppress(OSError):
                replaced.unlink()
        self._in_file = pieces

    def close(self) -> None:
        with suppress(OSError, Unavailable):
            if self._file.is_stream:
                self.write()
            self._file.spare.unlink()

    def _pieces(self) -> list[bytes]:
        steps = [self._calls[order] for order in sorted(self._calls) if self._calls[order]]
        if not self._with_step:
            return [*steps, b'{"steps": [], "then": "fail"}\n']
        if not self._is_json:
            return steps
        separated = [piece for step in steps for piece in (b",\n  ", step)]
        return [b"[\n  ", *separated[1:], b"\n]\n"]


def _identity(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_nlink, status.st_size, status.st_mtime_ns


def _size_of(step: bytes) -> int:
    """Its bytes in the file, with room for the punctuation around it."""
    return len(step) + 8 if step else 0
