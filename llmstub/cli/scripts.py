"""``lint`` and ``schema``."""

from typing import Any

from llmstub.cli import output
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core import jsontext
from llmstub.core.errors import ScriptError
from llmstub.script import loader, schema


def _lint_options(parser: Parser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")


def _lint(args: Args) -> int:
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


def _schema(args: Args) -> int:
    print(jsontext.dumps(schema.json_schema(), indent=2))
    return 0


LINT = Command(_lint_options, _lint, "llmstub lint steps/*.yaml")
SCHEMA = Command(lambda parser: None, _schema, "llmstub schema > llmstub.schema.json")
