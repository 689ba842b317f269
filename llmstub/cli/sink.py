"""``sink read``, ``check``, ``show``, ``diff`` and ``report``."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any

from llmstub.cli import address, output
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core import match, values
from llmstub.core.errors import UsageError
from llmstub.core.text import printable
from llmstub.sink import query
from llmstub.sink.entry import Request
from llmstub.sink.reader import Reader, checked_since
from llmstub.sink.source import Source

if TYPE_CHECKING:
    from llmstub.sink.diff import Diff


def _since(parser: Parser, help: str = "only calls since then") -> None:
    parser.value("--since", "start|load|CALL", help, lambda text, _: checked_since(text))


def _read_options(parser: Parser) -> None:
    address.options(parser)
    parser.many("--contains", "TEXT", "the request has this text")
    parser.many("--not-contains", "TEXT", "it does not")
    parser.many("--regex", "REGEX", "one of its strings matches")
    parser.many("--field", "PATH=VALUE", "as in messages.0.role=system")
    parser.many("--header", "NAME[=VALUE]", "it has this header")
    parser.many("--offers-tool", "NAME", "it offers this tool")
    parser.value("--model", "MODEL", "it asks for this model")
    parser.value("--path", "PREFIX", "its path starts so")
    parser.add_argument(
        "--has-tools",
        nargs="?",
        const="true",
        action="append",
        metavar="false",
        help="it offers tools",
    )
    parser.value("--role", "ROLE", "look only in system, user, assistant or tool messages")
    parser.switch("--latest", "look only after the last assistant turn")
    parser.switch("--with-step", "also look in the stub's own answer")
    parser.switch("--hung-up", "its client left while it was waiting")
    _since(parser)
    parser.value("--expect-min", "N", "exit 1 with fewer matches", values.whole)
    parser.value("--expect-max", "N", "exit 1 with more", values.whole)
    parser.value(
        "--wait", "SECS", "wait for the minimum; with a maximum, watch that long", values.seconds
    )
    parser.value("--show", "N", "how many of the last matches to print (default: 3)", values.whole)
    parser.value("--save", "FILE", "write every match there, whole, as JSON Lines")
    parser.switch("--raw", "print the matching lines instead")


def _query(args: Args) -> query.Query:
    given = {key: value for key in match.KEYS if (value := getattr(args, key)) not in (None, False)}
    if len(asked := given.get("has_tools", ())) > 1:
        raise UsageError("--has-tools is given more than once.")
    if asked:
        given["has_tools"] = values.flag(asked[0], "--has-tools")
    return query.Query(match.Match(given), args.since, args.with_step, args.hung_up)


def _read(args: Args) -> int:
    asked, source = _query(args), address.source(args)
    bounds = query.Bounds(args.expect_min, args.expect_max, args.wait)
    show = 3 if args.show is None else args.show
    if args.save is None and not args.raw:
        return output.result(query.read(source, asked, bounds, show))
    import shutil
    import tempfile

    if args.save is not None:
        _refuse_the_log(args.save, source, "--save")
    with ExitStack() as files:
        matches = files.enter_context(tempfile.SpooledTemporaryFile(1 << 22))
        result = query.read(source, asked, bounds, show, lambda found: _keep(found, matches))
        if args.save:
            matches.seek(0)
            result["saved"] = output.write_file(args.save, b"")
            shutil.copyfileobj(matches, files.enter_context(open(args.save, "wb")))
        matches.seek(0)
        if args.raw and sys.stdout.isatty():
            output.lines(printable(line.decode(errors="replace").rstrip("\n")) for line in matches)
        elif args.raw:
            shutil.copyfileobj(matches, sys.stdout.buffer)
    return output.result(result, on_stdout=not args.raw)


def _keep(request: Request | None, matches: IO[bytes]) -> None:
    if request:
        matches.write(request._line + b"\n")
    else:
        matches.seek(0)
        matches.truncate()


def _refuse_the_log(path: str, source: Source, flag: str) -> None:
    if not path:
        raise UsageError(f"{flag} is empty.")
    if (
        os.path.exists(path)
        and os.path.exists(source.where)
        and os.path.samefile(path, source.where)
    ):
        raise UsageError(f"{flag} names the log itself, which would be lost.")


def _check_options(parser: Parser) -> None:
    address.options(parser)
    parser.switch("--all-played", "also fail on steps that were never reached")
    parser.switch("--allow-empty", "pass with no call at all")
    _since(parser, "default: the last start without --resume")


def _check(args: Args) -> int:
    from llmstub.sink.check import check_source

    source = address.source(args)
    return output.result(check_source(source, args.since, args.all_played, args.allow_empty))


def _show_options(parser: Parser) -> None:
    address.options(parser)
    _since(parser)
    parser.switch("--follow", "go on as calls come, until Ctrl-C")
    parser.switch("--full", "shorten no text")


def _show(args: Args) -> int:
    from llmstub.report.transcript import Pen, Transcript

    reader = Reader(address.source(args), args.since)
    transcript = Transcript(reader, Pen(output.wants_colour(), args.full))
    output.lines(transcript.lines())
    if missing := reader.marks.missing:
        output.say(f"llmstub: warning: {missing} of the requests could not be written to this log.")
    while args.follow:
        time.sleep(0.1)
        output.lines(transcript.lines())
    return 0


def _diff_options(parser: Parser) -> None:
    parser.add_argument("calls", nargs="*", metavar="A B", help="two calls (default: the last two)")
    address.options(parser)
    _since(parser)
    parser.switch("--all", "compare every call with the one before it")
    parser.switch("--json", "print the result as JSON")
    parser.switch("--full", "shorten no text")
    parser.switch("--expect-prefix", "exit 1 unless B begins with all of A's messages")
    parser.switch("--expect-no-duplicates", "exit 1 if B repeats a user message or tool result")


def _diff(args: Args) -> int:
    from llmstub.report.transcript import Pen, diff_lines
    from llmstub.sink import diff

    if len(args.calls) not in ((0,) if args.all else (0, 2)):
        raise UsageError("Give two call numbers, or --all, or neither for the last two.")
    a, b = [values.whole(call, "A call") for call in args.calls] or (None, None)
    reader = Reader(address.source(args), args.since)
    every = diff.pairs(reader.new()) if args.all else ()
    diffs = [diff.compare(first, second) for first, second in every if first]
    diffs = diffs or [diff.compare(*diff.pick(reader.new(), a, b))]
    told = [changes._as_json() for changes in diffs]
    result: dict[str, Any] = {"ok": True, **({"diffs": told} if args.all else told[0])}
    if faults := [fault for changes in diffs for fault in _unmet(changes, args)]:
        result |= {"ok": False, "error": "\n".join(faults), "hint": "`llmstub sink show` has more."}
    if diffs[-1].b < reader.marks.start and not args.calls:
        result["note"] = "These calls are from before the stub last started."
    elif args.expect_no_duplicates and any(changes.partial for changes in diffs):
        result["note"] = "A repeat of older history that is left with the provider cannot be seen."
    for changes in () if args.json else diffs:
        output.lines(diff_lines(changes, Pen(output.wants_colour(), args.full)))
    return output.result(result, on_stdout=args.json)


def _unmet(changes: Diff, args: Args) -> Iterator[str]:
    asked = [changes.expect_prefix] * args.expect_prefix
    for expect in asked + [changes.expect_no_duplicates] * args.expect_no_duplicates:
        try:
            expect()
        except AssertionError as error:
            yield str(error)


def _report_options(parser: Parser) -> None:
    address.options(parser)
    _since(parser)
    parser.value("--out", "FILE", "where to write the page (default: NAME.html)")


def _report(args: Args) -> int:
    from llmstub.report import page

    source = address.source(args)
    _refuse_the_log(
        path := f"{source.name}.html" if args.out is None else args.out, source, "--out"
    )
    data = page.Story(source, args.since).data()
    path = output.write_file(path, page.render(data).encode())
    return output.result({"ok": True, "path": path, "requests": len(data["turns"])})


READ = Command(
    _read_options,
    _read,
    """llmstub sink read --name qa-f31-tool --contains 'A restart occurred' --expect-min 1
llmstub sink read --role tool --latest --contains Traceback --expect-max 0""",
)
CHECK = Command(_check_options, _check, "llmstub sink check --name qa-f31-tool --all-played")
SHOW = Command(_show_options, _show, "llmstub sink show --name qa-f31-tool --follow")
DIFF = Command(_diff_options, _diff, "llmstub sink diff --name qa-f31-tool 0 1 --expect-prefix")
REPORT = Command(
    _report_options, _report, "llmstub sink report --name qa-f31-tool --out trace.html"
)
