"""The one seam through which a call is answered: by a script, the recorder or a crash test."""

from collections.abc import Awaitable
from typing import NamedTuple

from llmstub.core.cursor import Cursor
from llmstub.engine.decide import Decision, decide
from llmstub.engine.plan import Pause
from llmstub.engine.request import ParsedRequest
from llmstub.log.effects import Origin
from llmstub.script.model import Script
from llmstub.server.deliver import Delivery
from llmstub.server.waits import Ending


class Call(NamedTuple):
    """A request that has been decided and logged."""

    number: int | None
    """None if it has no line in the log."""
    request: ParsedRequest
    decision: Decision


class Responder:
    """This one plays the stub's script. A subclass changes what is decided or how it is sent."""

    plays_script = True

    def decide(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
        """It must not wait or change anything, as the call may yet fail to be logged."""
        return decide(script, cursor, request)

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        """What it returns should not hold on to the request, which may be large."""
        return delivery.play(call.decision.plan)

    def origin(self, port: int) -> Origin:
        """That of a request which has just come from that port."""
        return Origin()

    def pause_at(self, moment: str, what: str, sender: str) -> Pause | None:
        """The agent passes an effect or a commit. Returns the wait before it may go on."""
        return None

    async def close(self) -> None:
        pass
