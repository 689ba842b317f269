"""``record`` and ``import``."""

import os
from urllib.parse import urlsplit

from llmstub import launch
from llmstub.cli import choosing, output
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core.errors import UsageError
from llmstub.record.importer import steps_from
from llmstub.record.scriptfile import ScriptFile
from llmstub.script import loader


def _record_options(parser: Parser) -> None:
    parser.value("--upstream", "URL", "the provider to pass each call on to (required)", env=True)
    parser.value("--out", "FILE", "the script to write (default: steps/NAME.yaml)")
    parser.switch("--force", "replace that file if it exists")
    parser.switch("--timing", "also record how long the answers took")
    choosing.server_options(parser)
    parser.switch("--fresh", "set the old log aside")


def _record(args: Args) -> int:
    from llmstub.record.relay import Relay, checked_upstream
    from llmstub.server.process import Server

    # With no name, the recording would become what a bare `llmstub serve` plays.
    if not args.upstream or not (args.name or args.out):
        raise UsageError("record needs --name and --upstream.", f"As in: {RECORD.example}")
    upstream = checked_upstream(args.upstream)
    settings = choosing.settings(args, fresh=args.fresh, owns_process=True)
    file = ScriptFile(args.out or os.path.join("steps", f"{settings.name}.yaml"), args.force)
    relay = Relay(upstream, file, args.timing, output.say)
    server = Server(settings, loader.from_data({"then": "fail"}), relay)
    address = urlsplit(upstream).netloc.replace("localhost", "127.0.0.1")
    if address == urlsplit(server.registry.url).netloc:
        raise UsageError("--upstream is the recorder's own address.")
    file.save()
    launch.until_stopped(server, lambda answer: output.emit(answer | {"out": file.path}))
    return 0


def _import_options(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="messages, a request body or a cassette")
    parser.value("--out", "SCRIPT", "the script to write (required)")
    parser.switch("--force", "replace that file if it exists")


def _import(args: Args) -> int:
    if not args.out:
        raise UsageError("import needs --out.", f"As in: {IMPORT.example}")
    file = ScriptFile(args.out, args.force)
    for order, step in enumerate(steps_from(args.file)):
        file.put(order, step)
    file.save()
    return output.result({"ok": True, "path": file.path, "steps": len(file)})


RECORD = Command(
    _record_options, _record, "llmstub record --name checkout --upstream https://api.example.com/v1"
)
IMPORT = Command(_import_options, _import, "llmstub import incident.json --out steps/incident.yaml")
