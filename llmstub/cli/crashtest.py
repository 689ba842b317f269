"""``crashtest``."""

from llmstub.cli import choosing, output, running
from llmstub.cli.parsing import Args, Parser
from llmstub.crash.points import USUAL_SAVES
from llmstub.crash.runner import run_trial
from llmstub.crash.trial import script_codes, trial_of


def _options(parser: Parser) -> None:
    parser.description = (
        "Kill and restart a command at every step. It must keep its state in the folder\n"
        "$LLMSTUB_WORKDIR, or in a --backend under $LLMSTUB_RUN_ID. Both are new for each point."
    )
    parser.unlisted = {"--fresh", "--cors", "--token"}
    parser.group("the script")
    choosing.script_options(parser)

    parser.group("the harms")
    parser.switch("--faults", "also break, refuse or reject each call once, with no kill")
    parser.switch("--twice", "also kill it a second time, while it recovers")
    parser.switch("--overlap", "also start a second copy while the first is held")
    parser.switch("--cancel", "also send SIGINT, as a user's stop button does")
    parser.value("--saves", "N|all", f"how many saves to kill it at (default: {USUAL_SAVES})")
    parser.many("--saves-in", "GLOB", "only saves to such files of the work folder")
    parser.value("--pairs", "N|all", "how many second kills (default: half as many as first ones)")
    parser.many("--at", "POINT", "only this point, such as 1:answered or 0:after_effect:1")
    parser.value("--signal", "KILL|TERM|INT", "how to kill it (default: KILL)")

    parser.group("the agent")
    running.command_options(parser)
    parser.value("--restart", "CMD", "the command line of a later start")
    parser.value("--service", "CMD", "harm this instead, while the command drives it")
    parser.value("--ready", "URL", "the service is ready once this answers")
    parser.value("--setup", "CMD", "run this before each run of the command")
    parser.value("--teardown", "CMD", "run this after each, whatever happened")

    parser.group("the verdict")
    parser.value("--verify", "CMD", "a check to run in the work folder afterwards")
    parser.value("--junit", "FILE", "also write the result as JUnit XML")
    parser.value("--report", "FILE", "also write one HTML page with every point and its trace")

    parser.group("time")
    parser.value("--jobs", "N", "how many points to try at once (default: 1)")
    parser.value("--repeat", "N", "try each point up to this often, to catch a race")
    parser.value("--timeout", "SECS", "how long one run may take (default: 60)")
    parser.value("--max-calls", "N", "how many calls a point may make (default: 1000)")
    parser.value("--delay", "SECS", "how long it has to act on an answer or signal (default: 0.2)")

    parser.group("the stub")
    choosing.server_options(parser, running.ANY_PORT, printed="point")


def crashtest(parser: Parser) -> int:
    _options(parser)
    args = parser.parse(
        example="llmstub crashtest --script steps/task.yaml --faults --twice -- python agent.py\n"
        "llmstub crashtest --script steps/task.yaml --at 1:answered -- python agent.py"
    )

    of_script = Args(**vars(args) | {"allow": script_codes(args.allow)})
    settings = running.settings(of_script, "crash")
    script = choosing.given_script(of_script) or choosing.named_script(of_script)
    trial = trial_of(args.command, settings, script, vars(args))
    result = run_trial(trial, None if args.quiet else output.say)
    if result.points or result.findings:
        output.say(result.table())
    code = output.result(result.to_json())
    if result.not_tried:
        output.say(result.not_tried_line)
    return code
