import gc
import os
import ssl
from contextlib import ExitStack, closing
from functools import cache

import pytest
from cloud_and_ollama_sdks import ACCESS_KEY, REGION, SECRET_KEY
from helpers import ROOT, Cli
from hypothesis import HealthCheck, settings

from llmstub import Stub

# FUZZ=20000 makes the property tests an unseeded fuzzer.
settings.register_profile(
    "llmstub",
    max_examples=int(os.environ.get("FUZZ", 40)),
    derandomize="FUZZ" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("llmstub")

for name in list(os.environ):
    if name.startswith(("LLMSTUB_", "AWS_")) or name.lower().endswith("_proxy"):
        del os.environ[name]
# An AWS client that lacks credentials must fail, and not ask the machine's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "tests/site"), os.environ.get("PYTHONPATH")])
)
gc.set_threshold(10_000)  # Some SDKs are imported only by the first test that uses them.

# Each client of an SDK would load the certificates anew, which takes longer than most tests.
ssl.create_default_context = cache(ssl.create_default_context)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs' modules make a great many lasting objects, which the collector need not search."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def cli(tmp_path):
    """The real command, in an empty folder. Servers that it starts end with the test."""
    with Cli(tmp_path) as runner:
        yield runner


@pytest.fixture
def stub(tmp_path):
    """Makes a Stub whose log `cli` also finds. Unlike the llmstub fixture, it checks nothing."""
    with ExitStack() as stubs:
        yield lambda *steps, **more: stubs.enter_context(
            closing(Stub(*steps, dir=tmp_path / ".llmstub", **more))
        )


@pytest.fixture
def aws_keys(monkeypatch):
    """Placeholders, for a client that is given no keys in code."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    monkeypatch.setenv("AWS_REGION", REGION)


@pytest.fixture(scope="module")
def shared():
    """One stub for all the examples of a property test."""
    with closing(Stub()) as one:
        yield one
