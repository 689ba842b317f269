import tempfile
from pathlib import Path

import psutil
import pytest
from helpers import until
from npm_project import Project, install


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    return install(tmp_path_factory.mktemp("npm"))


@pytest.fixture
def decoy(stub):
    return stub("reply:from the wrong stub")


@pytest.fixture
def project(installed, tmp_path, decoy):
    """Whatever a test has run, no server and none of its folders may be left."""
    made = Project(Path(tempfile.mkdtemp(dir=installed)), tmp_path)
    made.env["OPENAI_BASE_URL"] = decoy.base_url
    yield made
    until(lambda: not servers_in(made.folder))
    assert list(tmp_path.glob("llmstub-*")) == []
    assert decoy.requests == []


def servers_in(folder):
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(folder) and "--attached" in (process.info["cmdline"] or ())
    ]
