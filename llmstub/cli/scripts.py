"""The commands that check and write script files: ``lint``, ``schema``, ``record``, ``import``."""

import os
from typing import Any

from llmstub.cli import choosing, output
from llmstub.cli.parsing import Parser
from llmstub.core import jsontext
from llmstub.core.errors import ScriptError, UsageError
from llmstub.script import loader, schema


def lint(parser: Parser) -> int:
    parser.add_argument("files", nargs="+", metavar="FILE")
    args = parser.parse(example="llmstub lint steps/*.yaml")

    files = list(map(_linted, args.files))
    warnings = [f"{file['path']}: {note}" for file in files for note in file.get("warnings", ())]
    result: dict[str, Any] = {"ok": True, "files": files, "warnings": warnings}
    if wrong := [file for file in files if not file["ok"]]:
        error = "\n".join(file["error"] for file in wrong)
        result |= {"ok": False, "error": error, "hint": "\n".join(f["hint"] for f in wrong).strip()}
    return ScriptError.exit_code if output.result(result) else 0


def _linted(path: str) -> dict[str, Any]:
    try:
        script = loader.from_file(path)
    except ScriptError as error:
        return {"ok": False, "path": path, "error": error.message, "hint": error.hint}
    return {"ok": True, "path": path, "steps": script.length, "warnings": list(script.notes())}


def print_schema(parser: Parser) -> int:
    parser.parse(example="llmstub schema > llmstub.schema.json")
    print(jsontext.dumps(schema.json_schema(), indent=2))
    return 0


def record(parser: Parser) -> int:
    parser.value("--upstream", "URL", "the provider to pass each call on to (required)", env=True)
    parser.value("--out", "FILE", "the script to write (default: steps/NAME.yaml)")
    parser.switch("--force", "replace that file if it exists")
    parser.switch("--timing", "also record how long the answers took")
    choosing.server_options(parser)
    parser.switch("--fresh", "set the old log aside")
    parser.switch("--detach", "return once it listens, and record in the background")
    example = "llmstub record --name checkout --upstream https://api.example.com/v1"
    args = parser.parse(example)

    from llmstub.record import recorder

    # With no name, the recording would become what a bare `llmstub serve` plays.
    if not args.upstream or not (args.name or args.out):
        raise UsageError("record needs --name and --upstream.", f"As in: {example}")
    upstream = recorder.checked_upstream(args.upstream)
    settings = choosing.settings(args, fresh=args.fresh, detached=args.detach)
    out = args.out or os.path.join("steps", f"{settings.name}.yaml")
    options = recorder.Options(upstream, out, args.force, args.timing)
    if args.detach:
        recorder.detach(settings, options, output.emit)
    else:
        recorder.serve(settings, options, output.say, output.emit)
    return 0


def import_file(parser: Parser) -> int:
    parser.add_argument("file", metavar="FILE", help="a cassette, HAR, log or conversation")
    parser.value("--out", "SCRIPT", "the script to write (required)")
    parser.switch("--force", "replace that file if it exists")
    example = "llmstub import incident.json --out steps/incident.yaml"
    args = parser.parse(example)

    from llmstub.record.importer import calls_in
    from llmstub.record.scriptfile import ScriptFile

    if not args.out:
        raise UsageError("import needs --out.", f"As in: {example}")
    file = ScriptFile(args.out, args.force)
    calls = calls_in(args.file)
    for order, call in enumerate(calls):
        file.put(order, call)
    file.write()
    for call in calls:
        for message in call.messages():
            output.say(f"llmstub: warning: {message}")
    left_out = [{"call": call.call, "what": what} for call in calls for what in call.phrases()]
    return output.result({"ok": True, "path": file.path, "steps": len(file), "left_out": left_out})
