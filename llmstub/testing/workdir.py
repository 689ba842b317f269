"""The folder that a command keeps its state in, and the variables that lead it there."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmstub.core.errors import Unavailable, UsageError, reason
from llmstub.dialects.homes import AGENT_FOLDERS
from llmstub.testing.copying import Copy

WORKDIR = "LLMSTUB_WORKDIR"

_HOME = ".home"
_XDG_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
# With these, which a git hook inherits, git works on the user's repository from any folder.
_GIT_PLACES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_PREFIX"),
    *("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH", "GIT_CONFIG"),
    *("GIT_SHALLOW_FILE", "GIT_GRAFT_FILE"),
)
_GIT_USER = "[user]\n\tname = llmstub\n\temail = llmstub@example.invalid\n"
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
        self.variables: dict[str, str | None] = {WORKDIR: self.path}
        """None stands for a variable to remove."""
        if layout.copy or layout.home:
            self.variables |= dict.fromkeys(_GIT_PLACES)
            # The logs often lie in a repository, which is not the agent's to work on.
            self.variables["GIT_CEILING_DIRECTORIES"] = os.path.dirname(self.path)
        if layout.copy and Path(layout.copy).resolve().is_relative_to(self.path):
            raise UsageError("--copy names the work folder itself, which is emptied first.")
        try:
            shutil.rmtree(self.path, ignore_errors=True)
            if layout.copy:
                work = Path(self.path)
                left_out = {work, Path(logs).resolve(), Path(logs, "_state").resolve()}
                Copy(Path(layout.copy).resolve(), work, left_out).make()
            else:
                os.makedirs(self.path)
            if layout.home:
                self._make_home()
        except OSError as error:
            why = f"{error.filename}: {reason(error)}" if error.filename else reason(error)
            raise Unavailable(f"Cannot make the work folder {path}: {why}.") from None

    def _make_home(self) -> None:
        home = Path(self.path, _HOME)
        led_out = {name: folder for name, folder in AGENT_FOLDERS.items() if self._leads_out(name)}
        for name, folder in (_XDG_FOLDERS | led_out).items():
            self.variables[name] = str(home / folder)
            (home / folder).mkdir(parents=True, exist_ok=True)
        self.variables["USERPROFILE" if sys.platform == "win32" else "HOME"] = str(home)
        self.variables |= {"PWD": self.path, "GIT_CONFIG_GLOBAL": None}
        # A commit needs an author, and must not take in the home.
        for name, text in ((".gitconfig", _GIT_USER), (".gitignore", "*\n")):
            if not (home / name).exists():
                (home / name).write_text(text)

    def _leads_out(self, variable: str) -> bool:
        place = Path(self.path, os.path.expanduser(os.environ.get(variable, "")))
        return not place.resolve().is_relative_to(self.path)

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
