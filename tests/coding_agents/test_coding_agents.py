"""Real coding agents play examples/coding-agents. They call home, so use scripts/isolated.

Codex and pi are pinned in package.json. The others are tested if they are on PATH.
"""

import os
import shutil
from pathlib import Path

import psutil
import pytest
from helpers import ROOT

from llmstub.script import files

EXAMPLES = ROOT / "examples/coding-agents"
PINNED = Path(__file__).with_name("node_modules") / ".bin"
FILES = {"a.txt": "one\n", "b.txt": "two\n", "c.txt": "three\n"}
DEMANDS = ["--home", "--all-played", "--fail-on-warning"]
LIMITS = ["--timeout", 120, "--max-calls", 10]

either_advance = pytest.mark.parametrize("advance", ["call", "history"])
either_provider = pytest.mark.parametrize("provider", ["llmstub", "openai"])


@pytest.fixture(autouse=True)
def only_a_loopback():
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.fail("These agents call home. Run pytest through scripts/isolated.", pytrace=False)


@pytest.fixture
def play(cli):
    """Runs a recipe, checks that each tool ran once, and returns the log's entries."""

    def play(agent, script=None, advance="call", resume=False, **env):
        if agent in ("codex", "pi"):
            assert (PINNED / agent).exists(), f"Run npm install in {Path(__file__).parent}."
        elif not shutil.which(agent):
            pytest.skip(f"{agent} is not installed")
        data = files.read_file(str(EXAMPLES / f"{script or agent}.yaml")).data
        command = ["sh", EXAMPLES / f"{agent}.sh"]
        if resume:
            data["steps"].append("reply:Nothing is left.")
            command = ["sh", "-c", 'sh "$0" && sh "$0"', command[1]]
        path = cli.write("script.json", {**data, "advance": advance, "then": "fail"})
        env["PATH"] = f"{PINNED}{os.pathsep}{os.environ['PATH']}"
        cli(
            "run", *DEMANDS, *LIMITS, "--name", "default", "--script", path, "--", *command, env=env
        )
        (work,) = cli.folder.glob(".llmstub/_state/*/work")
        assert {file.name: file.read_text() for file in work.glob("*.txt")} == FILES
        return cli.entries()

    return play


def played(entries):
    return [entry for entry in entries if entry["index"] is not None]


def kinds(entry):
    return [item.get("type") for item in entry["body"]["input"]]


def test_two_runs_of_codex_in_different_folders_give_one_snapshot(play, cli):
    scrubs = ["--scrub", r"(?i)wall.time\D+[\d.e-]+", "--scrub", r'"chunk_id":"\w+"']
    check = ["sink", "snapshot", *scrubs, "--check", cli.folder / "codex.snap"]
    for folder, flags in (("one", ["--update"]), ("two/deeper", [])):
        cli.folder = cli.folder / folder
        cli.folder.mkdir(parents=True)
        play("codex")
        cli.inline(*check, *flags)


@either_advance
@either_provider
@pytest.mark.parametrize(("script", "model"), [("codex", ""), ("codex-gpt-5.5", "gpt-5.5")])
def test_codex(play, script, model, provider, advance):
    entries = play("codex", script, advance, CODEX_MODEL=model, CODEX_PROVIDER=provider)
    assert [entry["index"] for entry in played(entries)] == [0, 1, 2]
    # It would also finish by falling back to HTTP.
    assert {entry["method"] for entry in entries} == {"WS" if provider == "openai" else "POST"}
    assert "custom_tool_call_output" in kinds(entries[-1])


@either_advance
@either_provider
def test_codex_goes_on_from_a_summary(play, provider, advance):
    entries = play("codex", "codex-summary", advance, CODEX_MODEL="", CODEX_PROVIDER=provider)
    assert [entry["index"] for entry in played(entries)] == [0, 1, 2]
    asking, after = entries[-3:-1]
    assert "custom_tool_call" not in kinds(after)
    if provider == "openai":
        assert (kinds(asking)[-1], kinds(after)[-1]) == ("compaction_trigger", "compaction")
    else:
        assert asking["step"]["reply"] in str(after["body"]["input"][-1])


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("codex", {"CODEX_PROVIDER": "llmstub"}),
        ("codex", {"CODEX_PROVIDER": "openai"}),
        *((agent, {}) for agent in ["pi", "gemini", "opencode", "aider"]),
    ],
    ids=str,
)
def test_a_recipe_resumes_when_it_is_run_again(play, agent, env):
    *_, finishing, resumed = played(play(agent, advance="history", resume=True, **env))
    assert "Continue." not in str(finishing["body"])
    for said in "Write the three files.", "Writing a", "Continue.":
        assert said in str([resumed["body"], resumed.get("held")])


@pytest.mark.parametrize(
    ("agent", "steps"), [("pi", 3), ("gemini", 3), ("opencode", 3), ("aider", 1)]
)
def test_the_other_agents(play, agent, steps):
    assert [entry["index"] for entry in played(play(agent))] == list(range(steps))


@pytest.mark.parametrize("recipe", sorted(EXAMPLES.glob("*.sh")), ids=lambda path: path.stem)
def test_a_recipe_leaves_the_real_home_alone(cli, recipe):
    home = cli.folder / "home"
    home.mkdir()
    assert (
        "needs llmstub's --home"
        in cli("run", "--", "sh", recipe, code=2, env={"HOME": str(home)}).err
    )
    assert list(home.iterdir()) == []
