"""The shape of the package: which way imports point, what is loaded when, and what is shipped."""

import ast
import re
import subprocess
import sys
import zipfile
from functools import cache
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT, chat

from llmstub.core import kinds
from llmstub.dialects import DIALECTS

LAYERS = [
    "core",
    "script",
    "dialects",
    "engine",
    "log",
    "trace",
    "views",
    "server",
    "client",
    "launch",
    "record",
    "backends",
    "testing",
    "crash",
    "cli",
]
SOURCES = {
    path: path.relative_to(ROOT / "llmstub").parts[0].removesuffix(".py")
    for path in (ROOT / "llmstub").rglob("*.py")
    if path.parent.name != "llmstub" or path.stem in LAYERS
}
HEAVY = {"asyncio", "httpx", "orjson", "pydantic", "ruamel", "starlette", "uvicorn"}


@cache
def imports(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names += (f"{node.module}.{alias.name}" for alias in node.names)
    return names


def test_imports_point_one_way():
    for path, layer in SOURCES.items():
        used = {name.split(".")[1] for name in imports(path) if name.startswith("llmstub.")}
        assert used - {"__version__"} <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_no_modules_import_each_other_in_a_circle():
    def name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    modules = {name(path): path for path in SOURCES}
    graph = {}
    for module, path in modules.items():
        used = (each if each in modules else each.rpartition(".")[0] for each in imports(path))
        graph[module] = {each for each in used if each in modules}
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)


def test_the_engine_does_no_input_or_output():
    for path, layer in SOURCES.items():
        if layer == "engine":
            used = {name.partition(".")[0] for name in imports(path)}
            assert used.isdisjoint({"asyncio", "os", "pathlib", "socket", "time"}), path


def test_only_dialects_name_a_provider():
    naming = {
        path.name
        for path, layer in SOURCES.items()
        if layer != "dialects" and re.search("(?i)openai|anthropic|gemini|azure", path.read_text())
    }
    assert naming == set()


def test_only_the_recorder_and_the_relay_can_call_out():
    users = [
        path.name
        for path in SOURCES
        if any(n.startswith(("httpx", "urllib.request")) for n in imports(path))
    ]
    assert sorted(users) == ["recorder.py", "service.py"]


def test_only_dialects_know_a_providers_field_names():
    fields = r'"(choices|tool_use|function_call\w*|candidates|contents|delta)"'
    knowing = {
        path.name
        for path, layer in SOURCES.items()
        if layer != "dialects" and re.search(fields, path.read_text())
    }
    assert knowing == set()


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: type(dialect).__name__)
def test_a_dialect_words_every_error_and_uses_known_codes(dialect):
    assert {*dialect.errors, "bad_gateway"} == set(kinds.ERRORS)
    assert {refusal.code for refusal in dialect.rules.wording.values()} <= set(kinds.PROVIDER_CODES)


@pytest.mark.parametrize(
    "code",
    [
        "import llmstub.testing.plugin",
        "from llmstub.cli import main; assert main('sink read --contains h --wait 9'.split()) == 0",
    ],
    ids=["the plugin", "sink read"],
)
def test_no_heavy_library_is_loaded_by(cli, stub, code):
    chat(stub())
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True, check=True)
    assert HEAVY.isdisjoint(loaded.stdout.split())


def test_the_wheel_serves_a_shipped_script_in_an_empty_folder(cli, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", dist],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {
            "llmstub/py.typed",
            "llmstub/views/assets/run.js",
            "llmstub/steps/default.yaml",
        } <= set(wheel.namelist())
        wheel.extractall(dist)
    (dist / "llmstub/steps/qa-f31-tool.yaml").rename(dist / "llmstub/steps/only-in-the-wheel.yaml")
    server = cli.serve("--name", "only-in-the-wheel", env={"PYTHONPATH": str(dist)})
    assert chat(server).message["tool_calls"][0]["function"]["name"] == "terminal"


def test_a_command_collects_garbage_again_once_it_has_imported():
    program = "import gc; from llmstub.cli import main; main(); assert gc.isenabled()"
    subprocess.run([sys.executable, "-c", program, "schema"], check=True, capture_output=True)
