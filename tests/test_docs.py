"""The manual's examples run, and its tables are complete.

On each page in turn: a `yaml` block is linted, and saved if its first line is `# FILE`; the `sh`
blocks run as one script; the `python` blocks run under pytest. A `shell` block is not run, as it
installs something or needs an engine or a provider.

A tutorial is followed block by block instead, in an empty folder. A block whose first line is
`# FILE` is saved there, or applied to that file if it is a `diff`. An `sh` block must succeed,
unless it ends in `# exits N`. A `text` block is part of the last one's output; `...` marks a cut.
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
from llmstub.core import kinds, match
from llmstub.crash import findings, points
from llmstub.script import schema

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
RELEASE_GATE = ROOT / "docs/release-gate.md"  # tests/frameworks follows this one.
REFERENCE = [page for page in PAGES if page not in (TUTORIAL, RELEASE_GATE)]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())


def environment():
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def is_part_of(printed, shown):
    pieces = [re.escape(" ".join(piece.split())) for piece in shown.split("...")]
    return re.search(".*".join(pieces), " ".join(printed.split()))


def patched(text, diff):
    old, new = ("".join(re.findall(rf"(?m)^[ {sign}](.*\n)", diff)) for sign in "-+")
    assert text.count(old) == 1, old
    return text.replace(old, new)


def having(*languages):
    pages = [page for page in REFERENCE if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.mark.slow
@having("sh", "yaml")
def test_its_scripts_load_and_its_commands_succeed(cli, page):
    for block in blocks(page, "yaml"):
        named = re.match(r"# (\S+\.yaml)\n", block)
        assert cli.inline("lint", cli.write(named[1] if named else "block.yaml", block)).err == ""
    if commands := "".join(blocks(page, "sh")):
        if not shutil.which("curl"):
            pytest.skip("the examples need curl")
        (cli.folder / "examples").symlink_to(ROOT / "examples")
        subprocess.run(
            ["sh", "-eux", "-c", commands],
            cwd=cli.folder,
            env=environment(),
            check=True,
            timeout=300,
        )


def follow(tutorial, folder):
    printed = ""
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", tutorial.read_text()):
        if named := re.match(r"# (\S+\.\w+)\n", block):
            file = folder / named[1]
            file.write_text(patched(file.read_text(), block) if language == "diff" else block)
        elif language == "sh":
            done = subprocess.run(
                ["sh", "-euc", f"exec 2>&1\n{block}"],
                cwd=folder,
                env=environment(),
                stdout=subprocess.PIPE,
                encoding="utf-8",
                timeout=300,
            )
            printed = done.stdout
            exits = re.search(r"# exits (\d+)$", block)
            assert done.returncode == (int(exits[1]) if exits else 0), printed
        elif language == "text":
            assert is_part_of(printed, block), printed
        else:
            assert language == "shell", f"Nothing runs this block:\n{block}"


@pytest.mark.slow
def test_the_tutorial_can_be_followed_in_an_empty_folder(tmp_path):
    follow(TUTORIAL, tmp_path)


def test_the_readme_opens_with_output_that_a_tutorial_checks():
    shown = blocks(PAGES[0], "text")[0].replace("--saves 2", '"$@"').splitlines()
    tutorial = RELEASE_GATE.read_text()
    assert [line for line in shown if line.removeprefix("$ ") not in tutorial] == []


@pytest.mark.slow
def test_the_python_examples_pass(pytester):
    code = {f"test_{page.stem}": "\n".join(blocks(page, "python")) for page in REFERENCE}
    pytester.makepyfile(**code)
    (pytester.path / "examples").symlink_to(ROOT / "examples")
    run = pytester.runpytest_subprocess(
        "-pno:hypothesispytest",
        "-Werror::llmstub.StubWarning",
        "--snapshot-update",
        "--ignore=examples",
    )
    run.assert_outcomes(passed="".join(code.values()).count("def test_"))


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("scripts", [*schema.keys_of(schema.Step), *schema.keys_of(schema.ScriptKeys)]),
        ("scripts", [path.stem for path in (ROOT / "steps").iterdir()]),
        ("matching", match.KEYS),
        ("failures", kinds.ERRORS + kinds.FAULTS + kinds.QUIRKS),
        ("checks", kinds.CODES),
        ("crashtest harms", (*findings.CODES, *points.MOMENTS)),
        ("commands", COMMANDS),
        ("python", llmstub.__all__),
        ("python", [name for name in vars(llmstub.Stub) if not name.startswith("_")]),
    ],
)
def test_a_page_names_all_there_is(page, names):
    text = "".join((ROOT / f"docs/{name}.md").read_text() for name in page.split())
    assert [name for name in names if not re.search(rf"`(\w+[.:])?{name}\b", text)] == []


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists() and (not anchor or anchor in anchors_of(file)), (
                page,
                target,
                anchor,
            )
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
