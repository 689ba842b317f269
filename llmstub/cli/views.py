"""``sink show``, ``diff``, ``snapshot`` and ``report``."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llmstub.cli import address, output
from llmstub.cli.parsing import Parser
from llmstub.cli.sink import since_option
from llmstub.core import clock, values
from llmstub.core.errors import Failed, UsageError
from llmstub.log.reader import Gap, Log
from llmstub.log.source import Source
from llmstub.log.state import Since
from llmstub.log.userfile import UserFile
from llmstub.script import files
from llmstub.trace import diff
from llmstub.trace.trace import Pair, diffs, pairs
from llmstub.views import page
from llmstub.views.page_data import Texts
from llmstub.views.snapshot import changes_from, snapshot
from llmstub.views.transcript import Style, Transcript, diff_lines


def sink_show(parser: Parser) -> int:
    address.options(parser)
    since_option(parser)
    parser.switch("--follow", "go on as calls come, until Ctrl-C")
    parser.switch("--full", "shorten no text")
    args = parser.parse(example="llmstub sink show --name qa-f31-tool --follow")

    style = Style(output.wants_colour(), args.full)
    transcript = Transcript(address.source(args), args.since, style)
    output.lines(transcript.lines())
    _mind_gaps(transcript.gaps(), is_verdict=False)
    while args.follow:
        clock.sleep(0.1)
        output.lines(transcript.lines())
    return 0


def _mind_gaps(gaps: list[Gap], is_verdict: bool) -> None:
    for gap in gaps:
        if is_verdict:
            raise gap.error("what changed")
        output.say(f"llmstub: warning: {gap.message}.")


def _caught_up(source: Source, since: Since, is_verdict: bool) -> Log:
    """A reader at the start of a log whose gaps have been told."""
    source.catch_up()
    log = Log(source, since).look()
    _mind_gaps(log.gaps(since, bodies=True), is_verdict)
    return log


def _demand_a_call(log: Log) -> None:
    """A verdict must not rest on the calls of earlier scripts alone."""
    loaded = log.state.window("load").call
    if loaded and log.counters.calls <= loaded:
        hint = "--since start looks at the earlier calls alone."
        raise Failed("The stub got no call since its script was last loaded.", hint)


def _diff_options(parser: Parser) -> None:
    parser.add_argument("calls", nargs="*", metavar="A B", help="two calls (default: the last two)")
    address.options(parser)
    since_option(parser, "default with an --expect flag: the last start without --resume")
    parser.switch("--all", "compare every call with the one before it")
    parser.switch("--json", "print the result as JSON")
    parser.switch("--full", "shorten no text")
    parser.switch("--expect-prefix", "exit 1 unless B begins with all of A's messages")
    parser.switch("--expect-no-duplicates", "exit 1 if B repeats a user message or tool result")
    parser.switch("--expect-cacheable", "exit 1 if B would miss the prompt cache that A filled")


def sink_diff(parser: Parser) -> int:
    _diff_options(parser)
    args = parser.parse(example="llmstub sink diff --name qa-f31-tool 0 1 --expect-prefix")

    if len(args.calls) not in ((0,) if args.all else (0, 2)):
        raise UsageError("Give two call numbers, or --all, or neither for the last two.")
    is_verdict = args.expect_prefix or args.expect_no_duplicates or args.expect_cacheable
    source = address.source(args)
    # An earlier run is no evidence for this one.
    since = "run" if is_verdict and args.since is None and not args.calls else args.since
    reader = _caught_up(source, since, is_verdict)
    if since != args.since:
        _demand_a_call(reader)
    if args.calls:
        a, b = (values.whole(call, "A call") for call in args.calls)
        chosen = [Pair(a, b)]
    else:
        chosen = pairs(reader.read(), reader.events())
        chosen = chosen if args.all else [Pair(*chosen[-1][:2])]
        reader.restart()
    as_json: list[dict[str, Any]] = []
    unmet: list[str] = []
    is_partial = False
    # A diff holds both calls' messages, so each is done with before the next is made.
    for pair, changes in zip(chosen, diffs(reader.read(), chosen), strict=True):
        if args.expect_cacheable:
            unmet += _complaints(changes.expect_cacheable)
        if not pair.shares_history:
            continue
        is_partial = is_partial or changes.partial
        if args.expect_prefix:
            unmet += _complaints(changes.expect_prefix)
        if args.expect_no_duplicates:
            unmet += _complaints(changes.expect_no_duplicates)
        if args.json:
            as_json.append(diff.as_json(changes))
        else:
            output.lines(diff_lines(changes, Style(output.wants_colour(), args.full)))
    result: dict[str, Any] = {"ok": True}
    if args.json:
        result |= {"diffs": as_json} if args.all else as_json[0]
    if unmet:
        result |= {"ok": False, "error": "\n".join(unmet), "hint": "`llmstub sink show` has more."}
    if since is None and chosen[-1].b < reader.state.window("start").call and not args.calls:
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


def sink_snapshot(parser: Parser) -> int:
    address.options(parser)
    since_option(parser, "default: the last start without --resume")
    parser.many("--scrub", "REGEX", "also put a label in place of what this matches")
    parser.value("--check", "FILE", "exit 1 with a diff unless the snapshot is as in this file")
    parser.switch("--update", "write the snapshot to that file instead")
    args = parser.parse(example="llmstub sink snapshot --name qa-f31-tool --check run.snap")

    if args.update and args.check is None:
        raise UsageError("--update needs --check FILE.")
    source = address.source(args)
    reader = _caught_up(source, "run" if args.since is None else args.since, is_verdict=True)
    if args.check and args.since is None:
        _demand_a_call(reader)
    text = snapshot(reader.read(), reader.events(), args.scrub or ())
    if args.check is None:
        sys.stdout.buffer.write(text.encode())
        return 0
    file = UserFile(args.check, "--check")
    if args.update:
        return output.result({"ok": True, "path": file.write([text.encode()])})
    result: dict[str, Any] = {"ok": True, "path": file.path}
    if not os.path.exists(args.check):
        error = f"There is no snapshot {args.check} yet."
        return output.result(result | {"ok": False, "error": error, "hint": "--update writes it."})
    saved = files.decoded(Path(args.check).read_bytes(), args.check)
    if changes := changes_from(saved, text, args.check):
        error = f"This run differs from its snapshot.\n{changes}"
        hint = "If that is meant, add --update. --scrub REGEX hides what differs in every run."
        result |= {"ok": False, "error": error, "hint": hint}
    return output.result(result)


def sink_report(parser: Parser) -> int:
    address.options(parser)
    since_option(parser)
    parser.value("--out", "FILE", "where to write the page (default: NAME.html)")
    args = parser.parse(example="llmstub sink report --name qa-f31-tool --out trace.html")

    source = address.source(args)
    file = UserFile(f"{source.name}.html" if args.out is None else args.out, "--out")
    texts = Texts()
    run = page.run_of(source, args.since, texts)
    path = file.write([page.render([run], texts).encode()])
    return output.result({"ok": True, "path": path, "requests": len(run["turns"])})
