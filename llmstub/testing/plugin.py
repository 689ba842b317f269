"""The ``llmstub`` fixture. Every pytest run imports this module, so it imports only pytest."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from llmstub.testing.lending import Lender, Loan
    from llmstub.testing.stub import Stub

_LOAN: pytest.StashKey[Loan] = pytest.StashKey()


@pytest.fixture(scope="session")
def _llmstub_lender(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lender]:
    from llmstub.testing.lending import Lender

    lender = Lender(lambda: str(tmp_path_factory.mktemp("llmstub")))
    yield lender
    lender.close()


@pytest.fixture
def llmstub(request: pytest.FixtureRequest, _llmstub_lender: Lender) -> Iterator[Stub]:
    """A private LLM stub that the SDKs' variables point at. A problem on it fails the test."""
    __tracebackhide__ = True
    loan = request.node.stash[_LOAN] = _llmstub_lender.lend(request.node.name)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in loan.variables.items():
                if value is None:
                    patch.delenv(name, raising=False)
                else:
                    patch.setenv(name, value)
            yield loan.stub
    finally:
        del request.node.stash[_LOAN]
        loan.end()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Checked here and not in the teardown, so that the test itself is what fails."""
    __tracebackhide__ = True
    try:
        yield
        if _LOAN in item.stash:
            item.stash[_LOAN].check()
    except (Exception, pytest.fail.Exception):
        if _LOAN in item.stash:
            item.add_report_section("call", "llmstub", item.stash[_LOAN].explain())
        raise
    except pytest.skip.Exception:
        if _LOAN in item.stash:
            item.stash[_LOAN].settled = True
        raise
