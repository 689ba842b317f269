"""argparse, made strict: no abbreviations, no flag that silently beats its twin."""

import argparse
import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NoReturn

from llmstub.core import values
from llmstub.core.errors import UsageError
from llmstub.core.text import suggest

Args = argparse.Namespace
Convert = Callable[[str, str], Any]

_HELP_LAYOUT = partial(argparse.RawDescriptionHelpFormatter, max_help_position=26, width=96)


class _Once(argparse.Action):
    def __call__(self, parser: Any, args: Args, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{flag} is given more than once")
        setattr(args, self.dest, value)


class Parser(argparse.ArgumentParser):
    """A command adds its flags to this, and then calls ``parse`` to read ``words``."""

    def __init__(self, prog: str, summary: str, words: Sequence[str]) -> None:
        super().__init__(
            prog,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=_HELP_LAYOUT,
            allow_abbrev=False,
        )
        self.takes_command = False
        self.unlisted: Collection[str] = ()
        """Flags that it takes as its sister commands do, but that are of no use to it."""
        self._words = words
        self._add_to_group = self.add_argument
        self._values: dict[str, tuple[str, Convert | None, bool]] = {}

    def group(self, title: str) -> None:
        """The help lists the flags that follow under this title."""
        self._add_to_group = self.add_argument_group(title).add_argument

    def _add(self, flag: str, help: str, **how: Any) -> argparse.Action:
        shown = argparse.SUPPRESS if flag in self.unlisted else help
        return self._add_to_group(flag, help=shown, **how)

    def value(
        self, flag: str, metavar: str, help: str, convert: Convert | None = None, env: bool = False
    ) -> None:
        if env:
            help += f" [{variable(flag)}]"
        action = self._add(flag, help, metavar=metavar, action=_Once)
        self._values[action.dest] = flag, convert, env

    def switch(self, flag: str, help: str, env: bool = False) -> None:
        """A switch that has a variable also has ``--no-...``, so that a flag can beat it."""
        if not env:
            self._add(flag, help, action="store_true")
            return
        help += f" [{variable(flag)}]"
        action = self._add(flag, help, action="store_const", const="1")
        negated = flag.replace("--", "--no-")
        self.add_argument(
            negated, dest=action.dest, action="store_const", const="0", help=argparse.SUPPRESS
        )
        self._values[action.dest] = flag, values.flag, env

    def many(self, flag: str, metavar: str, help: str) -> None:
        self._add(flag, help, metavar=metavar, action="append")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.", f"See `{self.prog} --help`.")

    def parse(self, example: str) -> Args:
        """``args.flags`` names the options that came as flags and not from variables."""
        self.epilog = "example:\n" + "\n".join(f"  {line}" for line in example.splitlines())
        words = self._words
        at = words.index("--") if self.takes_command and "--" in words else len(words)
        args, unknown = self.parse_known_args(words[:at])
        if unknown:
            flag = unknown[0].partition("=")[0]
            hint = suggest(flag, self._option_string_actions) if flag.startswith("-") else ""
            if self.takes_command and flag == "--url":
                hint = "It always starts a server of its own."
            elif self.takes_command and not hint:
                hint = "Put -- before the command to run."
            raise UsageError(
                f"`{self.prog}` does not take {flag}.", hint or f"See `{self.prog} --help`."
            )
        args.command, args.flags = list(words[at + 1 :]), set()
        if self.takes_command and not args.command:
            raise UsageError(
                "There is no command to run.", f"As in: {self.prog} -- python agent.py"
            )
        for dest, (flag, convert, env) in self._values.items():
            text, origin = getattr(args, dest), flag
            if text is not None:
                args.flags.add(dest)
                if not text and env:  # Most often a shell variable that was never set.
                    raise UsageError(f"{flag} is empty.")
            elif env:
                text, origin = from_environment(flag), variable(flag)
            setattr(args, dest, convert(text, origin) if convert and text is not None else text)
        return args


def variable(flag: str) -> str:
    return "LLMSTUB_" + flag.removeprefix("--").replace("-", "_").upper()


def from_environment(flag: str) -> str | None:
    text = os.environ.get(variable(flag), "")
    # Kubernetes and Docker links set LLMSTUB_PORT=tcp://... for a service named llmstub, and Docker
    # links LLMSTUB_NAME=/web/llmstub.
    if flag == "--port" and text.startswith("tcp://"):
        return None
    if flag == "--name" and text.startswith("/"):
        return None
    return text or None
