"""``run``, and what ``crashtest`` shares with it."""

from llmstub.backends.backend import parse_backends
from llmstub.cli import choosing, output, sink
from llmstub.cli.parsing import Args, Parser
from llmstub.core import limits, names, values
from llmstub.server.settings import Settings
from llmstub.testing import run
from llmstub.testing.workdir import Layout
from llmstub.trace.check import Demands, describe

ANY_PORT = "default: any free one"


def command_options(parser: Parser) -> None:
    parser.takes_command = True
    parser.usage = "%(prog)s [OPTIONS] -- CMD [ARG...]"
    parser.switch("--fresh", "it always is: an old log of that name is set aside")
    parser.switch("--home", "put HOME, the XDG folders and the current folder in the work folder")
    parser.value("--copy", "DIR", "start the work folder, $LLMSTUB_WORKDIR, as a copy of this")
    parser.many("--backend", "VAR[=URL]", "stand in front of a service or store, and set VAR")


def settings(args: Args, kind: str) -> Settings:
    name = args.name or names.fresh(kind)
    return choosing.settings(args, name=name, port=args.port or 0, fresh=True)


def run_command(parser: Parser) -> int:
    parser.unlisted = {"--fresh"}
    choosing.script_options(parser)
    choosing.server_options(parser, ANY_PORT)
    command_options(parser)
    parser.value("--timeout", "SECS", "kill the command, and fail, after this long", values.seconds)
    parser.value(
        "--max-calls",
        "N",
        f"kill it, and fail, after more calls (default: {limits.CALLS})",
        values.whole,
    )
    sink.demand_options(parser)
    args = parser.parse(example="llmstub run --step tool:search --step reply:done -- node agent.js")

    given = choosing.given_script(args)
    script = given or choosing.named_script(args)
    chosen = settings(args, "run")
    for note in script.notes():
        output.say(f"llmstub: warning: {note}")
    max_calls = limits.CALLS if args.max_calls is None else args.max_calls
    layout = Layout(args.copy, args.home)
    is_scripted = given is not None or args.name not in (None, names.DEFAULT)
    backends = parse_backends(args.backend or ())
    job = run.Job(args.command, layout, args.timeout, max_calls, is_scripted, backends)
    demands = Demands(args.all_played, args.allow_empty, args.fail_on_warning)
    outcome = run.run(chosen, script, job, demands)
    result = outcome.check
    for warning in result.warnings:
        # The others were shown with their calls.
        if chosen.quiet or warning["code"] == "route_unknown":
            output.say(f"llmstub: warning: {describe(warning)}")
    if not result.ok:
        output.say(f"llmstub: FAILED: {result.error}\n{result.hint}")
    output.say(f"llmstub: {outcome.summary}. Log: {outcome.log}")
    if args.home or args.copy:
        output.say(f"llmstub: work folder: {outcome.workdir}")
    return outcome.code or int(not result.ok)
