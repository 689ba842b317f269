"""``effect``."""

import os
from urllib.parse import quote, urlsplit

from llmstub.cli import output
from llmstub.cli.parsing import Parser
from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.http import Exchange
from llmstub.core.names import EFFECTS_URL


def effect(parser: Parser) -> int:
    parser.add_argument("effect", metavar="NAME", help="what the tool did, such as refund")
    parser.value("--key", "KEY", "an idempotency key; effects with one name and key count once")
    args = parser.parse(
        example="llmstub effect refund --key order-7\n"
        '"$LLMSTUB_BIN" effect refund    # in a scripted shell command, whatever its PATH is'
    )

    url = urlsplit(os.environ.get(EFFECTS_URL, ""))
    if url.scheme != "http":
        hint = "`llmstub run` and `llmstub crashtest` set it for their command."
        raise UsageError(f"{EFFECTS_URL} is not set to an http URL.", hint)
    if not args.effect.strip("/") or args.key == "":
        raise UsageError("The effect's name and --key must not be empty.")
    headers = {"idempotency-key": quote(args.key)} if args.key else {}
    target = f"http://{url.netloc}{url.path}/{quote(args.effect)}"
    with Exchange("POST", target, b"", headers, shown=url.geturl()) as exchange:
        status = exchange.status
    if status >= 300:
        raise Unavailable(f"The effect was not recorded: {url.geturl()} answered {status}.")
    return output.result({"ok": True})
