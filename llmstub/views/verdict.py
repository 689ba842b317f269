"""How a test's stub is judged when the test ends, for the pytest and vitest fixtures alike."""

from collections.abc import Iterable
from typing import NamedTuple

from llmstub.core.errors import LlmstubError
from llmstub.core.text import count, quote
from llmstub.log.entry import LogEntry
from llmstub.log.source import Source
from llmstub.trace.check import CallFinding
from llmstub.trace.watch import Watch
from llmstub.views.transcript import shortened_transcript


class Verdict(NamedTuple):
    error: str | None
    """Why the test fails, if it does."""
    findings: list[CallFinding]
    """The warnings of the log's check."""
    stray_warning: str | None


def judge(watch: Watch, strays: list[LogEntry], base_url: str, all_played: bool) -> Verdict:
    """``strays`` are the calls that reached the server and no test's stub."""
    result = watch.check_test(all_played)
    stray_warning = _about_strays(watch.log.source.name, strays, base_url)
    if result.ok:
        return Verdict(None, result.warnings, stray_warning)
    error = "\n".join(filter(None, (result.failure, stray_warning)))
    return Verdict(error, result.warnings, None)


def _about_strays(name: str, strays: list[LogEntry], base_url: str) -> str | None:
    between = {entry.call for entry in for_stub(name, strays)}
    misdirected = [entry for entry in strays if entry.call not in between]
    if misdirected:
        return (
            f"{count(len(misdirected), 'call')} went to {quote(misdirected[0].path)}, not to this "
            f"test's {base_url}. Is it late, from an earlier test's client, or missing a prefix?"
        )
    return between_tests(strays, base_url) if strays else None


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
        text = shortened_transcript(source)
    except LlmstubError as error:
        return error.message
    if not any(line.startswith("call") for line in text.split("\n")):
        return f"The stub at {base_url} got no call."
    return f"{text}\n{footer}" if footer else text
