import pytest


@pytest.fixture(autouse=True)
def no_new_bytecode(monkeypatch):
    """Under the file size limits that these tests set, Python would save half a .pyc for good."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
