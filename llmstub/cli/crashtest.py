"""``crashtest``."""

import re
import signal
from functools import partial

from llmstub.backends.backend import parse_backends
from llmstub.cli import choosing, output, running
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core import kinds, values
from llmstub.core.errors import UsageError
from llmstub.core.text import quote, shorten
from llmstub.crash import findings
from llmstub.crash.attempt import SERVICE_PORT, Trial, command_line
from llmstub.crash.points import USUAL_SAVES, Coverage, parse_point
from llmstub.crash.results import RunResult, junit, report
from llmstub.crash.runner import crashtest
from llmstub.log.userfile import UserFile
from llmstub.testing.run import ENDING_SIGNALS
from llmstub.testing.workdir import Layout

# These flags have their defaults in Trial.
_TRIAL_OPTIONS = (
    *("timeout", "max_calls", "delay", "allow", "jobs", "repeat"),
    *("restart", "service", "ready", "verify", "signal", "setup", "teardown"),
)
_READY_URL = r"http://[^/:@\s]+(:(\d{1,5}|\$\{?\w+\}?))?(/\S*)?"


def _options(parser: Parser) -> None:
    running.common_options(parser)
    parser.description = (
        "Kill and restart a command at every step. It must keep its state in the folder\n"
        "$LLMSTUB_WORKDIR, or in a --backend under $LLMSTUB_RUN_ID. Both are new for each point."
    )
    positive = partial(values.whole, least=1)
    parser.many("--at", "POINT", "only this point, such as 1:answered or 0:after_effect:1")
    parser.switch("--faults", "also break or refuse each answer once, with no kill")
    parser.value("--saves", "N|all", f"how many saves to kill it at (default: {USUAL_SAVES})")
    parser.many("--saves-in", "GLOB", "only saves to such files of the work folder")
    parser.value("--restart", "CMD", "the second run's command line", command_line)
    parser.value("--service", "CMD", "kill this instead, while the command drives it", command_line)
    parser.value("--ready", "URL", "the service is ready once this answers")
    parser.value("--signal", "KILL|TERM|INT", "how to end it (default: KILL)", _signal)
    parser.value("--verify", "CMD", "a check to run in the work folder afterwards", command_line)
    parser.value("--setup", "CMD", "run this before each run of the command", command_line)
    parser.value("--teardown", "CMD", "run this after each, whatever happened", command_line)
    parser.value("--junit", "FILE", "also write the result as JUnit XML")
    parser.value("--report", "FILE", "also write one HTML page with every point and its trace")
    parser.value("--timeout", "SECS", "how long one run may take (default: 60)", values.seconds)
    parser.value("--max-calls", "N", "how many calls a point may make (default: 1000)", positive)
    parser.value(
        "--delay", "SECS", "from an answer to the moment answered (default: 0.2)", values.seconds
    )
    parser.value("--jobs", "N", "how many points to try at once (default: 1)", positive)
    parser.value("--repeat", "N", "try each point up to this often, to catch a race", positive)


def _signal(text: str, flag: str) -> signal.Signals | None:
    name = text.upper().removeprefix("SIG")
    if name not in ("KILL", "TERM", "INT"):
        raise UsageError(f"{flag} must be KILL, TERM or INT, not {quote(text, 60)}.")
    return None if name == "KILL" else signal.Signals[f"SIG{name}"]


def _coverage(args: Args) -> Coverage:
    saves: int | None = USUAL_SAVES
    if args.saves == "all":
        saves = None
    elif args.saves is not None:
        saves = values.whole(args.saves, "--saves, unless it is all,")
    return Coverage(list(map(parse_point, args.at or ())), args.faults, saves, args.saves_in or ())


def _check_flags(args: Args) -> None:
    kinds.checked_codes(args.allow or (), "--allow", (*findings.CODES, *kinds.CODES))
    example = f"As in: --ready 'http://127.0.0.1:${SERVICE_PORT}/health'"
    if args.ready and not args.service:
        raise UsageError("--ready needs --service.", example)
    if args.ready and not re.fullmatch(_READY_URL, args.ready):
        raise UsageError(f"--ready must be an http URL, not {quote(args.ready, 100)}.", example)
    if (args.jobs or 1) > 1 and (args.port or (args.ready and SERVICE_PORT not in args.ready)):
        hint = f"Leave out --port, and have a service listen on ${SERVICE_PORT}. {example}"
        raise UsageError("With --jobs, points that run at once cannot share one port.", hint)


def _crashtest(args: Args) -> int:
    _check_flags(args)
    coverage = _coverage(args)
    given = {key: getattr(args, key) for key in _TRIAL_OPTIONS if getattr(args, key) is not None}
    of_script = Args(**vars(args))  # A script knows no code of a crash finding.
    of_script.allow = [code for code in args.allow or () if code in kinds.CODES]
    trial = Trial(
        running.settings(of_script, "crash")._replace(quiet=True),
        choosing.given_script(of_script) or choosing.named_script(of_script),
        args.command,
        Layout(args.copy, args.home),
        coverage,
        parse_backends(args.backend or ()),
        **given,
    )
    junit_file = args.junit and UserFile(args.junit, "--junit")
    report_file = args.report and UserFile(args.report, "--report")
    _interrupt_once()
    result = crashtest(trial, (lambda *_: None) if args.quiet else _progress)
    if junit_file:
        junit_file.write([junit(result)])
    if report_file:
        report_file.write([report(result, trial.settings.name)])
    if result.points or result.findings:
        output.say(result.table())
    return output.result(result.to_json())


def _interrupt_once() -> None:
    """Any of these signals ends the test, and a second one must not cut the killing short."""

    def interrupt(*_: object) -> None:
        for number in ENDING_SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in ENDING_SIGNALS:
        signal.signal(number, interrupt)


def _progress(run: RunResult, done: int, total: int) -> None:
    counter = f"[{done}/{total}]" if total else ""
    output.say(
        f"{counter:9} {run.label:24} {'FAILED' if run.findings else 'ok'} ({run.seconds:.2f} s)"
    )
    for found in run.findings:
        output.say(f"    {found['code']}: {' '.join(shorten(found['message'], 700).split())}")


CRASHTEST = Command(
    _options,
    _crashtest,
    """llmstub crashtest --script steps/task.yaml --faults -- python agent.py
llmstub crashtest --script steps/task.yaml --at 1:answered -- python agent.py""",
)
