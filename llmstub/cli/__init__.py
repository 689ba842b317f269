"""The commands: parse flags, call one function, print.

Only the chosen command's module is imported and only its parser is built, to start quickly.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module

from llmstub import __version__
from llmstub.cli import output
from llmstub.cli.parsing import Parser
from llmstub.core.collector import collect_less_often, importing
from llmstub.core.errors import LlmstubError, Unavailable, UsageError, reason
from llmstub.core.text import quote, suggest

# Each command's module, its function in there, and a line of help.
COMMANDS = {
    "serve": ("serving", "serve", "play a script at a URL, or swap the script of a running stub"),
    "fixture llm-stub": ("serving", "fixture", "the same as serve --detach"),
    "load": ("stubs", "load", "swap or create a stub on a running server"),
    "release": ("stubs", "release", "free the calls that are held at a gate"),
    "list": ("stubs", "list_stubs", "show the stubs and the scripts"),
    "stop": ("stubs", "stop", "unload a stub; its log stays"),
    "sink read": ("sink", "sink_read", "count and assert on the logged requests"),
    "sink check": ("sink", "sink_check", "fail on any problem since the stub started"),
    "sink show": ("views", "sink_show", "print the log as a transcript"),
    "sink diff": ("views", "sink_diff", "show what changed between two calls"),
    "sink snapshot": (
        "views",
        "sink_snapshot",
        "print the run as stable text, or compare it with a file",
    ),
    "sink report": ("views", "sink_report", "write the log as one HTML page"),
    "run": ("running", "run_command", "run a command against a fresh stub, then check"),
    "crashtest": ("crashtest", "crashtest", "kill and restart a command at every step"),
    "effect": ("effect", "effect", "tell the stub that a tool did something to the world"),
    "record": ("scripts", "record", "pass calls on to a provider and write them as a script"),
    "import": (
        "scripts",
        "import_file",
        "make a script from a saved conversation, cassette or log",
    ),
    "lint": ("scripts", "lint", "check script files"),
    "schema": ("scripts", "print_schema", "print the JSON Schema of scripts, for editors"),
}

_EXAMPLE = """example:
  llmstub serve --name qa-f31-tool --detach
  llmstub sink read --name qa-f31-tool --contains hello --expect-min 1

`llmstub COMMAND --help` says more. Exit codes: 0 fine, 1 an assertion failed,
2 wrong usage or a bad script, 3 environment."""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_less_often()
    words = sys.argv[1:] if argv is None else list(argv)
    _open_standard_streams()
    try:
        code = _dispatch(words, owns_process=argv is None)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader left, as `head` does, before it had the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except LlmstubError as error:
        return output.failure(error, words)
    except OSError as error:
        return output.failure(Unavailable(f"{error.filename or 'Failed'}: {reason(error)}."), words)
    except Exception as error:
        if os.environ.get("LLMSTUB_DEBUG"):
            raise
        hint = "This is a bug in llmstub. LLMSTUB_DEBUG=1 shows where."
        return output.failure(LlmstubError(f"Unexpected {error!r}.", hint), words)


def _open_standard_streams() -> None:
    """If one is closed, the log could get its number, and with that whatever is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _dispatch(words: list[str], owns_process: bool) -> int:
    name = next((name for name in COMMANDS if words[: name.count(" ") + 1] == name.split()), None)
    if name is None:
        return _no_command(words)
    module, function, summary = COMMANDS[name]
    with importing() if owns_process else nullcontext():
        commands = import_module(f"llmstub.cli.{module}")
    command: Callable[[Parser], int] = getattr(commands, function)
    return command(Parser(f"llmstub {name}", summary, words[name.count(" ") + 1 :]))


def _no_command(words: list[str]) -> int:
    if words == ["--version"]:
        print(f"llmstub {__version__}")
        return 0
    group = [name for name in COMMANDS if words and name.startswith(f"{words[0]} ")]
    rest = words[1:] if group else words
    if rest[:1] in (["--help"], ["-h"], ["help"]) or not rest:
        lines = "".join(f"  {name:18}{COMMANDS[name][2]}\n" for name in group or COMMANDS)
        usage = f"usage: llmstub COMMAND [OPTIONS] | --version\n\ncommands:\n{lines}\n{_EXAMPLE}"
        print(usage, file=sys.stdout if rest else sys.stderr)
        if rest:
            return 0
        raise UsageError("No command was given.", "`llmstub --help` lists them.")
    typed = " ".join(words[: 2 if group else 1])
    raise UsageError(f"{quote(typed, 60)} is not a command.", suggest(typed, COMMANDS))
