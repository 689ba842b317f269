"""``effect``."""

import http.client
import os
from contextlib import closing
from urllib.parse import quote, urlsplit

from llmstub.cli import output
from llmstub.cli.parsing import Args, Command, Parser
from llmstub.core.errors import Unavailable, UsageError, reason
from llmstub.core.names import EFFECTS_URL


def _options(parser: Parser) -> None:
    parser.add_argument("effect", metavar="NAME", help="what the tool did, such as refund")
    parser.value("--key", "KEY", "an idempotency key; effects with one name and key count once")


def _effect(args: Args) -> int:
    url = urlsplit(os.environ.get(EFFECTS_URL, ""))
    if url.scheme != "http":
        hint = "`llmstub run` and `llmstub crashtest` set it for their command."
        raise UsageError(f"{EFFECTS_URL} is not set to an http URL.", hint)
    if not args.effect.strip("/") or args.key == "":
        raise UsageError("The effect's name and --key must not be empty.")
    headers = {"idempotency-key": quote(args.key)} if args.key else {}
    try:
        with closing(http.client.HTTPConnection(url.netloc)) as connection:
            connection.request("POST", f"{url.path}/{quote(args.effect)}", b"", headers)
            status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        raise Unavailable(f"Cannot reach {url.geturl()}: {reason(error)}.") from None
    if status != 200:
        raise Unavailable(f"The effect was not recorded: {url.geturl()} answered {status}.")
    return output.result({"ok": True})


EFFECT = Command(
    _options,
    _effect,
    """llmstub effect refund --key order-7
"$LLMSTUB_BIN" effect refund    # in a scripted shell command, whatever its PATH is""",
)
