"""How a test's stub is judged when the test ends, for the pytest and vitest fixtures alike."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from llmstub.core.errors import LlmstubError
from llmstub.core.text import count, quote
from llmstub.report.transcript import Style, Transcript
from llmstub.sink.check import SCRIPT_UNPLAYED, Demands
from llmstub.sink.entry import LogEntry
from llmstub.sink.source import Source
from llmstub.sink.view import LogView

_LINES_SHOWN = 200


class Verdict(NamedTuple):
    error: str | None
    """Why the test fails, if it does."""
    findings: list[dict[str, Any]]
    """The warnings of the log's check."""
    stray_warning: str | None = None
    unplayed_warning: str | None = None


def judge(view: LogView, strays: list[LogEntry], base_url: str, all_played: bool) -> Verdict:
    """``strays`` are the calls that reached the server and no test's stub."""
    view.read()
    state = view.state
    has_calls = bool(view.entries)
    has_script = bool(state.load)  # The fixture's own script is the first, and has the number 0.
    result = view.check(Demands(all_played and has_script and has_calls, allow_empty=True))
    verdict = Verdict(result.get("error"), result["warnings"])
    if verdict.error:
        return verdict
    tested_nothing = has_script and not has_calls
    # A stray call with this stub's own prefix came between tests that share the URL.
    between = {entry.call for entry in for_stub(view.name, strays)}
    misdirected = [entry for entry in strays if entry.call not in between]
    if misdirected:
        message = (
            f"{count(len(misdirected), 'call')} went to {quote(misdirected[0].path)}, not to this "
            f"test's {base_url}. Is it late, from an earlier test's client, or missing a prefix?"
        )
        # A late call is not this test's fault. But if its own script saw none, it tested nothing.
        if tested_nothing:
            return verdict._replace(error=message)
        verdict = verdict._replace(stray_warning=message)
    elif strays:
        verdict = verdict._replace(stray_warning=between_tests(strays, base_url))
    awaits_calls = bool(state.steps or state.awaited_rules)
    if tested_nothing and awaits_calls and "script_unplayed" not in state.allow:
        return verdict._replace(unplayed_warning=f"script_unplayed: {SCRIPT_UNPLAYED}")
    return verdict


def for_stub(name: str, strays: Iterable[LogEntry]) -> list[LogEntry]:
    """Those that came for that stub while it was not loaded."""
    return [entry for entry in strays if entry.path.startswith(f"/stubs/{name}/")]


def between_tests(strays: list[LogEntry], base_url: str) -> str:
    return (
        f"{count(len(strays), 'call')} came to {base_url} while no test had the fixture. "
        "Is it late, or did something call the model without asking for the fixture?"
    )


def without_fixture(strays: list[LogEntry], base_url: str) -> str:
    return (
        f"{count(len(strays), 'call')} came to {base_url} and got a 404, because this test does "
        "not ask for the llmstub fixture. Ask for it, or end what an earlier test left running."
    )


def calls_as_text(source: Source, base_url: str, footer: str | None = None) -> str:
    """What a failing test shows of its stub. The footer is left out if there is no call."""
    try:
        lines = list(Transcript(source, None, Style(False, False)).lines())
    except LlmstubError as error:
        return error.message
    if not any(line.startswith("call") for line in lines):
        return f"The stub at {base_url} got no call."
    if len(lines) > _LINES_SHOWN:
        lines[20 : 20 - _LINES_SHOWN] = ["…"]
    if footer:
        lines.append(footer)
    return "\n".join(lines[1:])
