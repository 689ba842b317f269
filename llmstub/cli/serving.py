"""``serve`` and ``fixture llm-stub``."""

import os

from llmstub import launch
from llmstub.cli import choosing, output
from llmstub.cli.parsing import Args, Parser
from llmstub.core.errors import UsageError
from llmstub.log.files import Files
from llmstub.script import library


def _options(parser: Parser) -> None:
    choosing.script_options(parser)
    choosing.server_options(parser)
    parser.switch("--detach", "return once it listens, and serve in the background")
    parser.add_argument(
        "--print-url", "--print-path", action="store_true", help="detach, and print only the URL"
    )
    parser.switch("--attached", "end when stdin closes; without --dir, leave no logs behind")
    parser.switch("--resume", "go on with the script and position it had", env=True)
    parser.switch("--fresh", "set the old log aside", env=True)


def _serve(args: Args) -> int:
    if args.resume and args.fresh and {"resume", "fresh"} <= args.flags:
        raise UsageError("Give --resume or --fresh, not both.")
    fresh = bool(args.fresh) and not (args.resume and "resume" in args.flags)
    resume = bool(args.resume) and not fresh
    detached = args.detach or args.print_url
    if detached and args.attached:
        raise UsageError("A server cannot be both --attached and detached.")
    is_temporary = args.attached and not args.dir
    if is_temporary:
        resume = False  # A new folder has nothing to resume.
    settings = choosing.settings(args, fresh=fresh, resume=resume, detached=detached)
    script = choosing.given_script(args)
    if not (script or (resume and os.path.exists(Files(settings.dir, settings.name).script))):
        library.require(settings.name, settings.steps_dir)  # A wrong name must leave no folder.

    def announce(answer: launch.Answer) -> None:
        output.result(answer, on_stdout=not args.print_url)
        if args.print_url:
            print(answer["url"], flush=True)

    if detached:
        launch.detach(settings, script, announce)
    elif args.attached:
        launch.serve_attached(settings, script, is_temporary, announce)
    else:
        launch.serve(settings, script, announce)
    return 0


def serve(parser: Parser) -> int:
    _options(parser)
    args = parser.parse(
        example="llmstub serve --name qa-f31-tool\n"
        """llmstub serve --detach --step 'tool:terminal:{"command":"ls"}' --step finish:done"""
    )
    return _serve(args)


def fixture(parser: Parser) -> int:
    _options(parser)
    args = parser.parse(
        example="URL=$(llmstub fixture llm-stub --name slow --step hang:300 --print-url)"
    )
    args.detach = True
    return _serve(args)
