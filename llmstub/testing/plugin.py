"""The ``llmstub`` fixture. Every pytest run imports this module, so it imports only pytest."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from llmstub.testing.fixture import FixtureServer, FixtureStub, Options
    from llmstub.testing.guard import Guard
    from llmstub.testing.stub import Stub

_STUB: pytest.StashKey[FixtureStub] = pytest.StashKey()
_GUARD: pytest.StashKey[Guard] = pytest.StashKey()
_FIRST_ENVIRON: pytest.StashKey[dict[str, str]] = pytest.StashKey()
_SHARED_SERVER: pytest.StashKey[FixtureServer] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    lenient = "If false, only warn of what a real provider would refuse."
    parser.addini("llmstub_strict", lenient, type="bool", default=None)
    parser.addini("llmstub_allow", "The codes of problems and warnings to waive.", type="args")
    for name, meaning in (
        ("all_played", "Fail a test that leaves steps of its script unplayed."),
        ("shared_url", "Give all tests one URL, set before any module is imported."),
    ):
        parser.addini(f"llmstub_{name}", meaning, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    line = "llmstub(strict, all_played, allow): set those llmstub_ options for a test."
    config.addinivalue_line("markers", line)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This is the last hook before a conftest.py may import the user's app."""
    early_config.stash[_FIRST_ENVIRON] = dict(os.environ)
    if not early_config.getini("llmstub_shared_url"):
        return
    import tempfile

    from llmstub.testing.fixture import FixtureServer

    logs = tempfile.TemporaryDirectory(prefix="llmstub-", ignore_cleanup_errors=True)
    early_config.add_cleanup(logs.cleanup)
    server = FixtureServer(lambda: logs.name)
    early_config.stash[_SHARED_SERVER] = server
    early_config.add_cleanup(server.close)
    patch = pytest.MonkeyPatch()
    early_config.add_cleanup(patch.undo)
    _set_variables(patch, server.share_url())


def _set_variables(patch: pytest.MonkeyPatch, variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            patch.delenv(name, raising=False)
        else:
            patch.setenv(name, value)


def _options(request: pytest.FixtureRequest) -> Options:
    from llmstub.testing.fixture import Options

    chosen = {name: request.config.getini(f"llmstub_{name}") for name in Options._fields}
    for marker in reversed(list(request.node.iter_markers("llmstub"))):
        if marker.args or not marker.kwargs.keys() <= chosen.keys():
            message = "The llmstub marker takes only strict=, all_played= and allow=."
            pytest.fail(message, pytrace=False)
        chosen |= marker.kwargs
    return Options(**chosen)


@pytest.fixture(scope="session")
def _llmstub_server(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[FixtureServer]:
    from llmstub.testing.fixture import FixtureServer

    if _SHARED_SERVER in pytestconfig.stash:
        yield pytestconfig.stash[_SHARED_SERVER]
        return
    server = FixtureServer(lambda: str(tmp_path_factory.mktemp("llmstub")))
    yield server
    server.close()


@pytest.fixture(autouse=True)
def _llmstub_guard_first(request: pytest.FixtureRequest) -> None:
    """A fixture that is listed before ``llmstub`` must be guarded too."""
    if "llmstub" in request.fixturenames:
        request.getfixturevalue("_llmstub_guard")


@pytest.fixture
def _llmstub_guard(request: pytest.FixtureRequest) -> Iterator[Guard]:
    __tracebackhide__ = True
    from llmstub.testing.guard import Guard

    guard = request.node.stash[_GUARD] = Guard()
    if _SHARED_SERVER in request.config.stash:
        guard.point_at(request.config.stash[_SHARED_SERVER].shared_url)
    guard.keep_from(request.config.stash.get(_FIRST_ENVIRON, {}))
    guard.keep_from(os.environ)
    with guard.reporting(), guard:
        yield guard


@pytest.fixture
def llmstub(
    request: pytest.FixtureRequest, _llmstub_server: FixtureServer, _llmstub_guard: Guard
) -> Iterator[Stub]:
    """A private LLM stub that the SDKs' variables point at. A problem on it fails the test."""
    __tracebackhide__ = True
    own = request.node.stash[_STUB] = _llmstub_server.stub_for(request.node.name, _options(request))
    _llmstub_guard.point_at(own.stub.url)
    _llmstub_guard.keep_from(os.environ)
    try:
        with pytest.MonkeyPatch.context() as patch:
            _set_variables(patch, own.variables)
            yield own.stub
    finally:
        del request.node.stash[_STUB]
        own.end()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The stub is checked here and not in the teardown, so that the test itself is what fails."""
    __tracebackhide__ = True
    try:
        with item.stash[_GUARD].reporting() if _GUARD in item.stash else nullcontext():
            yield
        if _STUB in item.stash:
            item.stash[_STUB].check()
    except (Exception, pytest.fail.Exception):
        if _STUB in item.stash:
            item.add_report_section("call", "llmstub", item.stash[_STUB].explain())
        raise
    except pytest.skip.Exception:
        if _STUB in item.stash:
            item.stash[_STUB].is_judged = True
        raise
