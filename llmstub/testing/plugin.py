"""The ``llmstub`` fixture. Every pytest run imports this module, so it imports only pytest."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from llmstub.testing.fixture import FixtureServer, FixtureStub
    from llmstub.testing.stub import Stub

_STUB: pytest.StashKey[FixtureStub] = pytest.StashKey()


@pytest.fixture(scope="session")
def _llmstub_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[FixtureServer]:
    from llmstub.testing.fixture import FixtureServer

    server = FixtureServer(lambda: str(tmp_path_factory.mktemp("llmstub")))
    yield server
    server.close()


@pytest.fixture
def llmstub(request: pytest.FixtureRequest, _llmstub_server: FixtureServer) -> Iterator[Stub]:
    """A private LLM stub that the SDKs' variables point at. A problem on it fails the test."""
    __tracebackhide__ = True
    own = request.node.stash[_STUB] = _llmstub_server.stub_for(request.node.name)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in own.variables.items():
                if value is None:
                    patch.delenv(name, raising=False)
                else:
                    patch.setenv(name, value)
            yield own.stub
    finally:
        del request.node.stash[_STUB]
        own.end()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The stub is checked here and not in the teardown, so that the test itself is what fails."""
    __tracebackhide__ = True
    try:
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
