"""The folder that a command keeps its state in, and the variables that lead it there.

It may begin as a copy of the user's folder, in which no link, repository or virtual environment
leads back out.
"""

import os
import re
import shutil
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from llmstub.core import limits
from llmstub.core.errors import Unavailable, UsageError, reason
from llmstub.dialects.environment import AGENT_FOLDERS
from llmstub.log import git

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

# A link can lead to a whole disk, and a crash test makes a copy for each point.
_MOST_LINKED = 1024 * limits.MB
_ASK_FOR_ANOTHER = "Give --copy a folder without that link, or one that holds both of its ends."
# How a compiled program begins: ELF, and the two kinds of Mach-O.
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# What a linked worktree takes from the main one. The rest, such as the index, is each one's own.
_SHARED = ("config", "hooks", "info", "lfs", "logs", "objects", "packed-refs", "refs", "shallow")
# What ties a git folder to other work trees. A submodule gets a git folder of its own.
_TIES = ("commondir", "gitdir", "locked", "modules", "worktrees")
# The files of a virtual environment that hold its path, or that of an editable package.
_WITH_PATHS = ("bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/__editable__*.py")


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


class Copy:
    """``left_out`` are real paths. They include the copy itself, which may lie in the source."""

    def __init__(self, source: Path, target: Path, left_out: Collection[Path]) -> None:
        self._source = source
        self._target = target
        self._left_out = left_out
        self._places = {source: target}
        """Where the source, and each thing that a link has brought in, is in the copy."""
        self._linked_bytes = 0

    def make(self) -> None:
        self._folder(self._source, self._target, None)

    def _place_of(self, path: Path) -> Path | None:
        for top in (path, *path.parents):
            if top in self._places:
                return self._places[top] / path.relative_to(top)
        return None

    def _entry(self, source: Path, target: Path, link: Path | None) -> None:
        """``link`` is what led here, if this is outside. Sockets and pipes are left out."""
        if source in self._left_out:
            return
        if source.is_symlink():
            self._link(source, target)
        elif source.is_dir():
            self._folder(source, target, link)
        elif source.is_file():
            self._linked_bytes += source.stat().st_size if link else 0
            if self._linked_bytes > _MOST_LINKED:
                message = f"--copy: links such as {link} lead to more than 1 GB outside the folder."
                raise UsageError(message, _ASK_FOR_ANOTHER)
            shutil.copy2(source, target)

    def _folder(self, source: Path, target: Path, link: Path | None) -> None:
        names = set(os.listdir(source))
        target.mkdir(exist_ok=True)
        if {"HEAD", "objects", "refs"} <= names:  # A bare repository has worktrees too.
            names.discard("worktrees")
        for name in sorted(names - {".git"}):
            self._entry(source / name, target / name, link)
        if ".git" in names:
            self._repository(source, target / ".git")
        if "pyvenv.cfg" in names:
            for pattern in _WITH_PATHS:
                for file in target.glob(pattern):
                    self._repoint(file)
        shutil.copystat(source, target)

    def _link(self, link: Path, target: Path) -> None:
        text = os.readlink(link)
        end = Path(os.path.realpath(link))
        if self._stays_inside(link, text, target):
            target.symlink_to(text)
        elif place := self._place_of(end):
            target.symlink_to(os.path.relpath(place, target.parent))
        elif self._source.is_relative_to(end):
            message = f"--copy: the link {link} leads to {end}, which holds the original."
            raise UsageError(message, _ASK_FOR_ANOTHER)
        elif end.is_char_device() or _is_compiled(end):
            # An interpreter is run, not edited, and finds its libraries from where it really is.
            target.symlink_to(end)
        elif end.exists() and not end.is_relative_to(self._target):
            self._places[end] = target
            self._entry(end, target, link)

    def _stays_inside(self, link: Path, text: str, target: Path) -> bool:
        """Such a link may lead to another, which is made safe in its turn."""
        plain = os.path.normpath(text)
        if os.path.isabs(text) or plain != text.removeprefix("./").rstrip("/"):
            return False  # After a link, `..` may lead anywhere.
        place = self._place_of(Path(os.path.normpath(link.parent / plain)))
        return place == Path(os.path.normpath(target.parent / plain))

    def _repository(self, top: Path, target: Path) -> None:
        """Give a work tree a whole git folder of its own, wherever the original's is."""
        own, shared = git.folders(top)
        if not own.is_dir():
            return
        if own != shared and (shared / "reftable").exists():
            message = f"--copy: {top} is a git worktree with reftables, which cannot be detached."
            raise UsageError(message, "Give --copy a clone of it.")
        target.mkdir()
        if own != shared:
            for name in _SHARED:
                self._entry(shared / name, target / name, None)
        for name in set(os.listdir(own)).difference(_TIES):
            if not name.endswith(".lock"):  # In a hook, git holds the original's index.
                self._entry(own / name, target / name, None)
        for config in filter(Path.is_file, (target / "config", target / "config.worktree")):
            elsewhere = rb"(?im)(^|\])[ \t]*(worktree[ \t]*=.*|bare[ \t]*=[ \t]*true.*)$"
            config.write_bytes(re.sub(elsewhere, rb"\1", config.read_bytes()))
            self._repoint(config)
        if (borrowed := target / "objects/info/alternates").is_file():
            paths = os.fsdecode(borrowed.read_bytes()).splitlines()
            borrowed.write_bytes(b"\n".join(bytes(shared / "objects" / path) for path in paths))

    def _repoint(self, file: Path) -> None:
        """Put the copy's paths in place of the original's in a text file."""
        if file.is_symlink() or not file.is_file() or file.stat().st_size > limits.MB:
            return

        def moved(found: re.Match[str]) -> str:
            return str(self._places[Path(found[0])])

        old = os.fsdecode(file.read_bytes())
        tops = sorted(map(str, self._places), key=len, reverse=True)
        new = re.sub(rf"(?<![\w.-])({'|'.join(map(re.escape, tops))})(?![\w.-])", moved, old)
        if new != old and "\0" not in old:
            mode = file.stat().st_mode
            file.unlink()  # It may be read-only.
            file.write_bytes(os.fsencode(new))
            file.chmod(mode)


def _is_compiled(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) in _COMPILED
