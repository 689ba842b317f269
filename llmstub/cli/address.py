"""Which stub a command means, and how to reach it: by URL, or through the files in DIR."""

import os
from typing import TYPE_CHECKING

from llmstub.cli.parsing import Args, Parser
from llmstub.core import names
from llmstub.core.errors import NotFound, UsageError
from llmstub.log.files import DEFAULT_DIR, Files, logged_names
from llmstub.log.source import LocalSource, Source

if TYPE_CHECKING:
    from llmstub.client import Remote


def options(parser: Parser) -> None:
    parser.value("--name", "NAME", "the stub (default: default, or the server's own)", env=True)
    parser.value("--dir", "DIR", f"the folder of the logs (default: {DEFAULT_DIR})", env=True)
    parser.value("--url", "URL", "a running server, in place of --dir", env=True)
    parser.value("--token", "TOKEN", "the server's token", env=True)


def url(args: Args) -> str | None:
    if {"url", "dir"} <= args.flags:
        raise UsageError("Give --url or --dir, not both.")
    return None if "dir" in args.flags else args.url or None


def files(args: Args) -> Files:
    return Files(args.dir or DEFAULT_DIR, args.name or names.DEFAULT)


def source(args: Args) -> Source:
    return remote(args) if url(args) else LocalSource(files(args))


def remote(args: Args) -> "Remote":
    from llmstub.client import Remote, running

    if given := url(args):
        return Remote(given, args.name, args.token)
    stub = files(args)
    if found := running(stub, args.token):
        return found
    raise NotFound(
        f"The stub {stub.name!r} is not being served from {stub.dir}.",
        "Start it with `llmstub serve`; `llmstub list` shows what runs.",
    )


def all_files(args: Args) -> list[Files]:
    """The files of every stub in the folder, also of one whose log was deleted while it runs."""
    dir = files(args).dir
    folder = os.path.join(dir, "_state")
    with_state = filter(names.is_name, os.listdir(folder)) if os.path.isdir(folder) else ()
    return [Files(dir, name) for name in sorted({*logged_names(dir), *with_state})]
