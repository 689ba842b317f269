"""``sink read`` and ``sink check``."""

import os
import sys

from llmstub.cli import address, output
from llmstub.cli.parsing import Args, Parser
from llmstub.core import match, values
from llmstub.core.errors import UsageError
from llmstub.core.match import Match
from llmstub.core.text import printable
from llmstub.log.state import checked_since
from llmstub.trace import query


def since_option(parser: Parser, help: str = "only calls since then") -> None:
    parser.value("--since", "load|start|all|CALL", help, lambda text, _: checked_since(text))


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
    since_option(parser, "default: the last load for a minimum or wait, the run for a maximum")
    parser.value("--expect-min", "N", "exit 1 with fewer matches", values.whole)
    parser.value("--expect-max", "N", "exit 1 with more", values.whole)
    parser.value(
        "--wait", "SECS", "wait for the minimum; with a maximum, watch that long", values.seconds
    )
    parser.value("--show", "N", "how many of the last matches to print (default: 3)", values.whole)
    parser.value("--save", "FILE", "write every match there, whole, as JSON Lines")
    parser.switch("--raw", "print the matching lines instead")


def _query(args: Args) -> query.Query:
    given = {key: getattr(args, key) for key in match.KEYS}
    given = {key: value for key, value in given.items() if value not in (None, False)}
    if args.has_tools:
        if len(args.has_tools) > 1:
            raise UsageError("--has-tools is given more than once.")
        given["has_tools"] = values.flag(args.has_tools[0], "--has-tools")
    return query.Query(Match(given), args.since, args.with_step, args.hung_up)


def sink_read(parser: Parser) -> int:
    _read_options(parser)
    args = parser.parse(
        "llmstub sink read --name qa-f31-tool --contains 'A restart occurred' --expect-min 1\n"
        "llmstub sink read --role tool --latest --contains Traceback --expect-max 0"
    )

    asked = _query(args)
    source = address.source(args)
    bounds = args.expect_min, args.expect_max, args.wait
    show = 3 if args.show is None else args.show
    if args.save is None and not args.raw:
        return output.result(query.read(source, asked, query.Tally(show), *bounds))
    import shutil
    import tempfile

    from llmstub.log.userfile import UserFile

    saved = None if args.save is None else UserFile(args.save, "--save", of_calls=True)
    # A log that was copied without its state looks like the file of an earlier --save.
    if saved and os.path.realpath(source.where) == str(saved.real):
        raise UsageError("--save names the log that is read, which would be lost.")
    with tempfile.SpooledTemporaryFile(1 << 22) as matches:
        result = query.read(source, asked, query.Tally(show, matches), *bounds)
        if saved:
            matches.seek(0)
            result["saved"] = saved.write(matches)
        matches.seek(0)
        if args.raw and sys.stdout.isatty():
            output.lines(printable(line.decode(errors="replace").rstrip("\n")) for line in matches)
        elif args.raw:
            shutil.copyfileobj(matches, sys.stdout.buffer)
    return output.result(result, on_stdout=not args.raw)


def demand_options(parser: Parser) -> None:
    parser.switch("--all-played", "also fail on steps that were never reached")
    parser.switch("--allow-empty", "pass with no call at all")
    parser.switch("--fail-on-warning", "also fail on any warning")


def sink_check(parser: Parser) -> int:
    address.options(parser)
    demand_options(parser)
    since_option(parser, "default: the last start without --resume")
    args = parser.parse(example="llmstub sink check --name qa-f31-tool --all-played")

    from llmstub.trace.check import Demands, check_source

    demands = Demands(args.all_played, args.allow_empty, args.fail_on_warning)
    return output.result(check_source(address.source(args), args.since, demands).to_json())
