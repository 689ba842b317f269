"""``run`` and ``crashtest``."""

import os
import signal
from typing import Any

from llmstub.cli import choosing, output, sink
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core import kinds, values
from llmstub.core.errors import UsageError
from llmstub.core.text import count, quote, shorten, suggest
from llmstub.crashtest import runner
from llmstub.crashtest.junit import junit
from llmstub.crashtest.killpoints import MOMENTS, Point
from llmstub.server.settings import Settings
from llmstub.sink.check import Demands, describe
from llmstub.testing import run
from llmstub.testing.workdir import Layout


def _common_options(parser: Parser) -> None:
    parser.takes_command = True
    parser.usage = "%(prog)s [OPTIONS] -- CMD [ARG...]"
    choosing.script_options(parser)
    choosing.server_options(parser, "default: any free one")
    parser.switch("--fresh", "it always is: an old log of that name is set aside")


def _settings(args: Args, kind: str) -> Settings:
    name = args.name or f"{kind}-{os.urandom(4).hex()}"
    return choosing.settings(args, name=name, port=args.port or 0, fresh=True)


def _run_options(parser: Parser) -> None:
    _common_options(parser)
    parser.switch("--home", "put HOME, the XDG folders and the current folder in the work folder")
    parser.value("--copy", "DIR", "start the work folder, $LLMSTUB_WORKDIR, as a copy of this")
    parser.value("--timeout", "SECS", "kill the command, and fail, after this long", values.seconds)
    parser.value("--max-calls", "N", "kill it, and fail, if it makes more calls", values.whole)
    sink.demand_options(parser)


def _run(args: Args) -> int:
    script = choosing.given_script(args) or choosing.named_script(args)
    settings = _settings(args, "run")
    for note in script.notes():
        output.say(f"llmstub: warning: {note}")
    job = run.Job(args.command, Layout(args.copy, args.home), args.timeout, args.max_calls)
    demands = Demands(args.all_played, args.allow_empty, args.fail_on_warning)
    code, result = run.run(settings, script, job, demands)
    for warning in result["warnings"]:
        # The others were shown with their calls.
        if settings.quiet or warning["code"] in ("step_stolen", "route_unknown"):
            output.say(f"llmstub: warning: {describe(warning)}")
    if not result["ok"]:
        output.say(f"llmstub: FAILED: {result['error']}\n{result['hint']}")
    totals = [count(len(result[kind]), kind[:-1]) for kind in ("problems", "warnings")]
    verdict = f"the command exited with {code}" if code else "ok" if result["ok"] else "failed"
    output.say(
        f"llmstub: {verdict}: {count(result['requests'], 'call')}, {', '.join(totals)}. "
        f"Log: {result['requests_log']}"
    )
    if args.home or args.copy:
        output.say(f"llmstub: work folder: {result['workdir']}")
    return code or int(not result["ok"])


def _crashtest_options(parser: Parser) -> None:
    _common_options(parser)
    parser.description = (
        "Kill and restart a command at every step. It must keep its state in the folder\n"
        "$LLMSTUB_WORKDIR, which is new for each point."
    )
    parser.many("--at", "CALL:MOMENT", f"only this point; the moments are {', '.join(MOMENTS)}")
    parser.many("--allow", "CODE", "waive a finding")
    parser.value("--junit", "FILE", "also write the result as JUnit XML")
    parser.value("--timeout", "SECS", "how long one run may take (default: 60)", values.seconds)
    parser.value(
        "--delay", "SECS", "from an answer to the moment answered (default: 0.2)", values.seconds
    )


def _point(text: str) -> Point:
    call, _, moment = text.partition(":")
    if moment not in MOMENTS:
        raise UsageError(
            f"--at must be CALL:MOMENT, not {quote(text, 60)}.", suggest(moment, MOMENTS)
        )
    return Point(values.whole(call, "The call in --at"), moment)


def _crashtest(args: Args) -> int:
    only, codes = list(map(_point, args.at or ())), (*runner.CODES, *kinds.CODES)
    if unknown := [code for code in args.allow or () if code not in codes]:
        raise UsageError(
            f"--allow: {quote(unknown[0], 60)} is not a code.", suggest(unknown[0], codes)
        )
    script = choosing.given_script(args, advance="turn") or choosing.named_script(
        args, advance="turn"
    )
    trial = runner.Trial(
        _settings(args, "crash")._replace(quiet=True),
        script,
        args.command,
        timeout=60 if args.timeout is None else args.timeout,
        delay=0.2 if args.delay is None else args.delay,
        allow=args.allow or (),
    )
    # As with Ctrl-C, the command is killed on the way out.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    result = runner.crashtest(trial, only, (lambda *_: None) if args.quiet else _progress)
    if args.junit:
        output.write_file(args.junit, junit(result))
    if result["points"]:
        output.say(_table(result["points"]))
    return output.result(result)


def _progress(label: str, result: dict[str, Any]) -> None:
    output.say(f"{label:14} {'ok' if result['ok'] else 'FAILED'} ({result['seconds']:g} s)")
    for finding in result["findings"]:
        output.say(f"    {finding['code']}: {' '.join(shorten(finding['message'], 400).split())}")


def _table(points: list[dict[str, Any]]) -> str:
    rows: dict[object, dict[str, str]] = {"call": {moment: moment for moment in MOMENTS}}
    for point in points:
        codes = ", ".join(finding["code"] for finding in point["findings"])
        rows.setdefault(point["call"], {})[point["moment"]] = codes or "ok"
    widths = {moment: max(len(row.get(moment, "")) for row in rows.values()) for moment in MOMENTS}
    return (
        "".join(
            f"\n{call!s:6}" + "  ".join(row.get(m, "-").ljust(widths[m]) for m in MOMENTS).rstrip()
            for call, row in rows.items()
        )
        + "\n"
    )


RUN = Command(
    _run_options, _run, "llmstub run --step tool:search --step reply:done -- node agent.js"
)
CRASHTEST = Command(
    _crashtest_options,
    _crashtest,
    """llmstub crashtest --script steps/task.yaml -- python agent.py
llmstub crashtest --script steps/task.yaml --at 1:answered -- python agent.py""",
)
