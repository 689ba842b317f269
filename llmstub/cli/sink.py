"""``sink read``, ``check``, ``show``, ``diff`` and ``report``."""

import os
import sys
from collections.abc import Callable
from typing import Any

from llmstub.cli import address, output
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core import clock, match_keys, values
from llmstub.core.errors import UsageError
from llmstub.core.match import Match
from llmstub.core.text import printable
from llmstub.sink import query
from llmstub.sink.gaps import gaps_in
from llmstub.sink.reader import Reader, checked_since
from llmstub.sink.source import Source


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
    parser.value("--agent", "NAME", "this agent of the script took it")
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
    given = {key: getattr(args, key) for key in match_keys.KEYS}
    given = {key: value for key, value in given.items() if value not in (None, False)}
    if args.has_tools:
        if len(args.has_tools) > 1:
            raise UsageError("--has-tools is given more than once.")
        given["has_tools"] = values.flag(args.has_tools[0], "--has-tools")
    return query.Query(Match(given), args.since, args.with_step, args.hung_up)


def _read(args: Args) -> int:
    asked = _query(args)
    source = address.source(args)
    bounds = args.expect_min, args.expect_max, args.wait
    show = 3 if args.show is None else args.show
    if args.save is None and not args.raw:
        return output.result(query.read(source, asked, query.Tally(show), *bounds))
    import shutil
    import tempfile

    if args.save is not None:
        _refuse_the_log(args.save, source, "--save")
    with tempfile.SpooledTemporaryFile(1 << 22) as matches:
        result = query.read(source, asked, query.Tally(show, matches), *bounds)
        if args.save:
            matches.seek(0)
            result["saved"] = output.write_file(args.save, b"")
            with open(args.save, "wb") as saved:
                shutil.copyfileobj(matches, saved)
        matches.seek(0)
        if args.raw and sys.stdout.isatty():
            output.lines(printable(line.decode(errors="replace").rstrip("\n")) for line in matches)
        elif args.raw:
            shutil.copyfileobj(matches, sys.stdout.buffer)
    return output.result(result, on_stdout=not args.raw)


def _refuse_the_log(path: str, source: Source, flag: str) -> None:
    if not path:
        raise UsageError(f"{flag} is empty.")
    both_exist = os.path.exists(path) and os.path.exists(source.where)
    if both_exist and os.path.samefile(path, source.where):
        raise UsageError(f"{flag} names the log itself, which would be lost.")


def demand_options(parser: Parser) -> None:
    parser.switch("--all-played", "also fail on steps that were never reached, or were stolen")
    parser.switch("--allow-empty", "pass with no call at all")
    parser.switch("--fail-on-warning", "also fail on any warning")


def _check_options(parser: Parser) -> None:
    address.options(parser)
    demand_options(parser)
    _since(parser, "default: the last start without --resume")


def _check(args: Args) -> int:
    from llmstub.sink.check import Demands, check_source

    demands = Demands(args.all_played, args.allow_empty, args.fail_on_warning)
    return output.result(check_source(address.source(args), args.since, demands))


def _show_options(parser: Parser) -> None:
    address.options(parser)
    _since(parser)
    parser.switch("--follow", "go on as calls come, until Ctrl-C")
    parser.switch("--full", "shorten no text")


def _show(args: Args) -> int:
    from llmstub.report.transcript import Style, Transcript

    style = Style(output.wants_colour(), args.full)
    transcript = Transcript(address.source(args), args.since, style)
    output.lines(transcript.lines())
    _mind_gaps(transcript.reader, is_verdict=False)
    while args.follow:
        clock.sleep(0.1)
        output.lines(transcript.lines())
    return 0


def _mind_gaps(reader: Reader, is_verdict: bool) -> None:
    for gap in gaps_in(reader, bodies=True):
        if is_verdict:
            raise gap.error("what changed")
        output.say(f"llmstub: warning: {gap.message}.")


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
    from llmstub.report.transcript import Style, diff_lines
    from llmstub.sink import diff

    if len(args.calls) not in ((0,) if args.all else (0, 2)):
        raise UsageError("Give two call numbers, or --all, or neither for the last two.")
    a, b = [values.whole(call, "A call") for call in args.calls] or (None, None)
    reader = Reader(address.source(args), args.since)
    reader.source.catch_up()
    reader.skip_to_end()
    _mind_gaps(reader, is_verdict=args.expect_prefix or args.expect_no_duplicates)
    reader.restart()
    calls = diff.pairs(reader.read()) if args.all else [diff.pick(reader.read(), a, b)]
    as_json: list[dict[str, Any]] = []
    unmet: list[str] = []
    last, is_partial = None, False
    # A diff holds both calls' messages, so each is done with before the next is made.
    for changes in (diff.compare(old, new) for old, new in calls if old):
        last, is_partial = changes.b, is_partial or changes.partial
        if args.expect_prefix:
            unmet += _complaints(changes.expect_prefix)
        if args.expect_no_duplicates:
            unmet += _complaints(changes.expect_no_duplicates)
        if args.json:
            as_json.append(diff.as_json(changes))
        else:
            output.lines(diff_lines(changes, Style(output.wants_colour(), args.full)))
    if last is None:
        raise diff.too_few_calls()
    result: dict[str, Any] = {"ok": True}
    if args.json:
        result |= {"diffs": as_json} if args.all else as_json[0]
    if unmet:
        result |= {"ok": False, "error": "\n".join(unmet), "hint": "`llmstub sink show` has more."}
    if last < reader.state.start and not args.calls:
        result["note"] = "These calls are from before the stub last started."
    elif args.expect_no_duplicates and is_partial:
        result["note"] = "A repeat of older history that is left with the provider cannot be seen."
    return output.result(result, on_stdout=args.json)


def _complaints(expect: Callable[[], None]) -> list[str]:
    try:
        expect()
    except AssertionError as error:
        return [str(error)]
    return []


def _report_options(parser: Parser) -> None:
    address.options(parser)
    _since(parser)
    parser.value("--out", "FILE", "where to write the page (default: NAME.html)")


def _report(args: Args) -> int:
    from llmstub.report import page

    source = address.source(args)
    path = f"{source.name}.html" if args.out is None else args.out
    _refuse_the_log(path, source, "--out")
    data = page.PageData(source, args.since).data()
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
