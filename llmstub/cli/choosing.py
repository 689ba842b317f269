"""The options that choose a script and set up a server, for each command that has them."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from llmstub.cli.parsing import Args, Parser, from_environment
from llmstub.core import jsontext, kinds, limits, names, values
from llmstub.core.errors import UsageError
from llmstub.log.files import DEFAULT_DIR
from llmstub.server.settings import DEFAULT_PORT, FLAG_OPTIONS, Settings

if TYPE_CHECKING:
    from llmstub.script.model import Script


def script_options(parser: Parser) -> None:
    parser.many("--step", "STEP", "a step, such as reply:hi; repeat it for more [LLMSTUB_STEP]")
    parser.value("--script", "FILE", "a YAML or JSON script", env=True)
    parser.value("--steps-dir", "DIR", "where to look a name up, before ./steps", env=True)
    strict = "refuse what a provider would refuse (the default); --no-strict only warns"
    parser.switch("--strict", strict, env=True)
    parser.many("--allow", "CODE", "waive a problem, warning or finding; repeat it for more")
    parser.switch("--side-calls", "answer calls that offer no tools with auto", env=True)
    parser.value(
        "--seed", "N", "changes ids and chances", partial(values.whole, least=-(10**18)), True
    )


def server_options(
    parser: Parser, port: str = f"default: {DEFAULT_PORT}; 0 takes any", printed: str = "call"
) -> None:
    parser.value("--name", "NAME", "the stub's name, and with no steps its script's", env=True)
    parser.value("--dir", "DIR", f"the folder of the logs (default: {DEFAULT_DIR})", env=True)
    parser.value("--host", "HOST", "the address to bind (default: 127.0.0.1)", env=True)
    parser.value("--port", "PORT", port, partial(values.whole, most=65535), True)
    parser.value("--token", "TOKEN", "demand this on the control routes", env=True)
    parser.switch("--cors", "let any web page call the model routes", env=True)
    megabytes = partial(values.whole, least=1)
    parser.value(
        "--max-body", "MB", f"the largest request (default: {limits.BODY_MB})", megabytes, True
    )
    parser.switch("--quiet", f"print no line for each {printed}", env=True)


def settings(args: Args, **fixed: Any) -> Settings:
    if args.token:
        from llmstub.client import checked_token

        checked_token(args.token)
    chosen = Settings(
        name=names.checked(args.name or names.DEFAULT),
        dir=os.path.abspath(args.dir or DEFAULT_DIR),
        host=args.host,
        port=args.port,
        steps_dir=getattr(args, "steps_dir", None),
        token=args.token,
        cors=bool(args.cors),
        quiet=bool(args.quiet),
        max_body_mb=args.max_body or limits.BODY_MB,
        options=script_flags(args),
    )
    return chosen._replace(**fixed)


def script_flags(args: Args) -> dict[str, Any]:
    given = {key: getattr(args, key, None) for key in FLAG_OPTIONS}
    given["allow"] = kinds.checked_codes(given["allow"] or (), "--allow") or None
    return {key: value for key, value in given.items() if value is not None}


def given_script(args: Args) -> "Script | None":
    """The script of ``--step`` or ``--script``, or of their variables."""
    from llmstub.script import files, loader

    options = script_flags(args)
    steps, file = args.step, args.script
    is_file_a_flag = "script" in args.flags
    if steps and not is_file_a_flag:
        file = None
    elif not is_file_a_flag and (text := from_environment("--step")):
        listed = jsontext.loads_or(text) if text.lstrip().startswith("[") else None
        steps = listed or [line.strip() for line in text.split("\n") if line.strip()]
    if steps and file:
        raise UsageError("Give --step or --script, not both.")
    if steps:
        return loader.from_steps(steps, options)
    if not file:
        return None
    # A service container often can mount nothing, so the variable may hold the script itself.
    if not is_file_a_flag and ("\n" in file or file.startswith(("[", "{", "- ", "steps:"))):
        return loader.load(files.parse(os.fsencode(file), "LLMSTUB_SCRIPT"), options)
    return loader.from_file(file, options)


def named_script(args: Args, name: str | None = None) -> "Script":
    from llmstub.script import library, loader

    path = library.require(names.checked(name or args.name or names.DEFAULT), args.steps_dir)
    return loader.from_file(path, script_flags(args))
