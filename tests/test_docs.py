"""The manual's examples run, and its tables are complete.

On each page in turn: a `yaml` block is linted, and saved if its first line is `# FILE`; the `sh`
blocks run as one script; the `python` blocks run under pytest. A `shell` block is not run, as it
installs something or needs an engine or a provider.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import llmstub
from llmstub.cli import COMMANDS
from llmstub.core import kinds, match_keys
from llmstub.crashtest import findings, points
from llmstub.script import schema

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())


def having(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@having("sh", "yaml")
def test_its_scripts_load_and_its_commands_succeed(cli, page):
    for block in blocks(page, "yaml"):
        named = re.match(r"# (\S+\.yaml)\n", block)
        assert cli.inline("lint", cli.write(named[1] if named else "block.yaml", block)).err == ""
    if commands := "".join(blocks(page, "sh")):
        if not shutil.which("curl"):
            pytest.skip("the examples need curl")
        (cli.folder / "examples").symlink_to(ROOT / "examples")
        env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        subprocess.run(
            ["sh", "-eux", "-c", commands], cwd=cli.folder, env=env, check=True, timeout=300
        )


def test_the_python_examples_pass(pytester):
    code = {f"test_{page.stem}": "\n".join(blocks(page, "python")) for page in PAGES}
    pytester.makepyfile(**code)
    run = pytester.runpytest_subprocess(
        "-pno:hypothesispytest", "-Werror::llmstub.StubWarning", "--snapshot-update"
    )
    run.assert_outcomes(passed="".join(code.values()).count("def test_"))


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("scripts", [*schema.keys_of(schema.Step), *schema.keys_of(schema.ScriptKeys)]),
        ("scripts", [path.stem for path in (ROOT / "steps").iterdir()]),
        ("matching", match_keys.KEYS),
        ("failures", kinds.ERRORS + kinds.FAULTS + kinds.QUIRKS),
        ("checks", kinds.CODES),
        ("crashtest", findings.CODES + points.MOMENTS),
        ("commands", COMMANDS),
        ("python", llmstub.__all__),
        ("python", [name for name in vars(llmstub.Stub) if not name.startswith("_")]),
    ],
)
def test_a_page_names_all_there_is(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", text)] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
