"""Whether a log is complete. Every verdict that rests on something being absent asks here."""

from typing import NamedTuple

from llmstub.core.errors import Unavailable
from llmstub.core.text import count
from llmstub.log.state import LogState
from llmstub.log.window import Since


class Gap(NamedTuple):
    message: str
    hint: str

    def error(self, what: str) -> Unavailable:
        return Unavailable(f"{self.message}, so {what} cannot be told.", self.hint)


def gaps_in(
    state: LogState,
    since: Since,
    *,
    bodies: bool = False,
    endings: bool = False,
    before: LogState | None = None,
) -> list[Gap]:
    """What the calls since then lack. Losses that ``before`` had already are left out.

    ``bodies`` and ``endings`` say whether the verdict depends on those too.
    """
    first = state.first_call(since)
    before = before or LogState()
    gaps = []
    if (missing := state.missing_since(since) - before.missing) > 0:
        message = f"{count(missing, 'request')} could not be written to the log"
        gaps.append(Gap(message, "Make room on the disk, and start again with --fresh."))
    removed = state.removed_calls - before.removed_calls
    is_older = since == "load" and state.load != (state.removed or {}).get("load")
    # A new log counts from 0 again, so no other number is sure to leave the lost calls out.
    if removed > 0 and not is_older and since != 0:
        message = f"The log was deleted or rotated with {count(removed, 'request')} in it"
        gaps.append(Gap(message, "--since 0 counts what is left."))
    if bodies and (whole := state.whole_bodies_from) > max(first, before.whole_bodies_from):
        message = f"The body of call {whole - 1} could not be kept or read"
        gaps.append(Gap(message, f"`llmstub sink check` says why; --since {whole} leaves it out."))
    if endings and (whole := state.whole_endings_from) > first:
        message = f"How call {whole - 1} ended could not be written"
        gaps.append(Gap(message, "Make room on the disk, and start again with --fresh."))
    return gaps
