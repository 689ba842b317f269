"""The folder that a command keeps its state in, and the variables that lead it there."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmstub.core.errors import Unavailable, UsageError, reason

WORKDIR = "LLMSTUB_WORKDIR"

_HOME = ".home"
_XDG_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
_SCRIPT_ENDINGS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".jar")


class Layout(NamedTuple):
    """What ``--copy`` and ``--home`` ask for."""

    copy: str | None = None
    home: bool = False


class WorkFolder:
    """It is made anew at ``path``. The folder of the logs is never copied into it."""

    def __init__(self, path: str, layout: Layout, logs: str) -> None:
        if layout.copy is not None and not os.path.isdir(layout.copy):
            raise UsageError(f"--copy: {layout.copy} is not a folder.")
        self.path = os.path.realpath(path)
        self.cwd = self.path if layout.home else None
        self.variables = {WORKDIR: self.path}
        if layout.copy and Path(layout.copy).resolve().is_relative_to(self.path):
            raise UsageError("--copy names the work folder itself, which is emptied first.")
        try:
            shutil.rmtree(self.path, ignore_errors=True)
            if layout.copy:
                self._copy(layout.copy, logs)
            else:
                os.makedirs(self.path)
            if layout.home:
                self._make_home()
        except OSError as error:
            raise Unavailable(f"Cannot make the work folder {path}: {reason(error)}.") from None

    def _copy(self, source: str, logs: str) -> None:
        skipped = {os.path.realpath(logs), os.path.realpath(os.path.join(logs, "_state"))}

        def ignored(folder: str, names: list[str]) -> list[str]:
            folder = os.path.realpath(folder)
            return [name for name in names if os.path.join(folder, name) in skipped]

        shutil.copytree(source, self.path, symlinks=True, ignore=ignored)

    def _make_home(self) -> None:
        home = os.path.join(self.path, _HOME)
        for name, folder in _XDG_FOLDERS.items():
            self.variables[name] = os.path.join(home, folder)
            os.makedirs(self.variables[name], exist_ok=True)
        self.variables["USERPROFILE" if sys.platform == "win32" else "HOME"] = home
        self.variables["PWD"] = self.path
        # The logs often lie in a repository, which is not the agent's to work on.
        self.variables["GIT_CEILING_DIRECTORIES"] = os.path.dirname(self.path)

    def command(self, words: Sequence[str], cwd: str | None) -> list[str]:
        """The command, with its program and script still found if the current folder is changed.

        Other arguments stay as they are, so that an agent is never led to the user's own files.
        """
        words = list(words)
        if cwd is None:
            return words
        scripts = [index for index, word in enumerate(words[:3]) if word.endswith(_SCRIPT_ENDINGS)]
        is_interpreted = scripts and all(word.startswith("-") for word in words[1 : scripts[0]])
        for index in {0, scripts[0] if is_interpreted else 0}:
            word = words[index]
            is_path = index > 0 or os.sep in word
            if is_path and os.path.isfile(word) and not os.path.exists(os.path.join(cwd, word)):
                words[index] = os.path.abspath(word)
        return words
