"""``load``, ``release``, ``list`` and ``stop``."""

from contextlib import suppress
from typing import Any

from llmstub.cli import address, choosing, output
from llmstub.cli.parsing import Args, Parser
from llmstub.client import Remote, running
from llmstub.core import names, values
from llmstub.core.errors import LlmstubError, NotFound, UsageError
from llmstub.core.http import Gone
from llmstub.core.text import suggest
from llmstub.log.files import Files
from llmstub.log.journal import state_or_empty
from llmstub.script import library


def load(parser: Parser) -> int:
    address.options(parser)
    choosing.script_options(parser)
    parser.switch("--keep-position", "do not go back to the first step")
    parser.switch("--fresh", "set the old log aside")
    args = parser.parse(example="llmstub load --name demo --step error:rate_limit --step reply:hi")

    script = choosing.given_script(args)
    if script is None and args.name:
        script = choosing.named_script(args)
    remote = _server_for(args)
    script = script or choosing.named_script(args, remote.name)
    return output.result(remote.load(script, args.fresh, args.keep_position))


def _server_for(args: Args) -> Remote:
    """A new stub goes to the one server that runs from this folder."""
    try:
        return address.remote(args)
    except NotFound:
        if address.url(args) or not args.name:
            raise
        urls = sorted({remote.server_url for remote in _all_running(args)})
        if not urls:
            raise
        if len(urls) > 1:
            hint = f"Choose with --url: {', '.join(urls)}."
            raise UsageError(f"{len(urls)} servers run from this folder.", hint) from None
        return Remote(urls[0], args.name, args.token)


def release(parser: Parser) -> int:
    parser.add_argument(
        "gate", nargs="?", default="default", metavar="GATE", help="default: default"
    )
    address.options(parser)
    parser.value("--timeout", "SECS", "how long to wait for a call (default: 10)", values.seconds)
    args = parser.parse(example="llmstub release --name demo before-answer")

    released = address.remote(args).release(args.gate, 10 if args.timeout is None else args.timeout)
    return output.result({"ok": True, "gate": args.gate, "released": released})


def list_stubs(parser: Parser) -> int:
    address.options(parser)
    parser.value("--steps-dir", "DIR", "a further folder of scripts", env=True)
    args = parser.parse(example="llmstub list | jq '.stubs[] | select(.running).url'")

    if address.url(args):
        remote = address.remote(args)
        listed = remote.stubs()
        stubs = [_served(remote, listed["own"], status) for status in listed["stubs"]]
        scripts = listed["scripts"]
    else:
        stubs = [
            _found(files, args.token)
            for files in address.all_files(args)
            if state_or_empty(files).epoch
        ]
        scripts = library.available(args.steps_dir)
    stubs = [stub for stub in stubs if "name" not in args.flags or stub["name"] == args.name]
    return output.result({"ok": True, "stubs": stubs, "scripts": scripts})


def _served(remote: Remote, own: str, status: dict[str, Any]) -> dict[str, Any]:
    url = names.url_of(status["name"], remote.server_url, own)
    return {**status, "running": True, "url": url}


def _found(files: Files, token: str | None) -> dict[str, Any]:
    stub = {"name": files.name, "running": False, "requests_log": files.log}
    try:
        if remote := running(files, token):
            listed = remote.stubs()
            status = next((s for s in listed["stubs"] if s["name"] == files.name), None)
            return _served(remote, listed["own"], status) if status else stub
    except LlmstubError as error:
        return {**stub, "running": True, "error": error.message}
    return stub


def stop(parser: Parser) -> int:
    """A stub that has stopped already is fine, so that a clean-up can always run."""
    address.options(parser)
    parser.switch("--all", "every stub of the folder, or of the server")
    args = parser.parse(example="llmstub stop --name demo\nllmstub stop --all")

    if args.all and "name" in args.flags:
        raise UsageError("Give --name or --all, not both.")
    stopped = _stop_all(args) if args.all else _stop_one(args)
    return output.result({"ok": True, "stopped": stopped})


def _stop_all(args: Args) -> list[str]:
    if url := address.url(args):
        listed = address.remote(args).stubs()
        served = [status["name"] for status in listed["stubs"]]
        own_last = sorted(served, key=lambda name: name == listed["own"])
        remotes = [Remote(url, name, args.token) for name in own_last]
    else:
        remotes = _all_running(args)
    for remote in remotes:
        with suppress(NotFound, Gone):  # Stopping a server's own stub stops the others on it.
            remote.unload()
    return [remote.name for remote in remotes]


def _stop_one(args: Args) -> list[str]:
    url = address.url(args)
    remote = address.remote(args) if url else running(address.files(args), args.token)
    if remote:
        with suppress(NotFound):
            remote.unload()
            return [remote.name]
    name = remote.name if remote else address.files(args).name
    known = [] if url else [files.name for files in address.all_files(args)]
    near = "" if name in known else suggest(name, known)
    output.say(f"llmstub: the stub {name!r} was not running. {near}".rstrip())
    return []


def _all_running(args: Args) -> list[Remote]:
    found = (running(files, args.token) for files in address.all_files(args))
    return [remote for remote in found if remote]
