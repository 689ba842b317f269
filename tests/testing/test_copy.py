"""`--copy` and `--home`: nothing that the command does in its work folder reaches the original."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import contents, git

COMMIT = "echo new > a.txt; git add -A; git commit -qm agent; git status -s; git log --format=%s"


def repository(cli, name="real/main"):
    folder = cli.write(f"{name}/a.txt", "old").parent
    git(folder, "init"), git(folder, "add", "."), git(folder, "commit", "-m", "first")
    return folder


def run(cli, source, script, home=True, code=0, env=None):
    """Run a script in a copy, and insist that everything under real/ stays as it was."""
    before = contents(cli.folder / "real")
    words = ["--step", "finish", "--allow-empty", "--copy", source, *["--home"] * home]
    script = f'cd "$LLMSTUB_WORKDIR"; {script}'
    done = cli("run", *words, "--", "sh", "-ec", script, code=None, env=env)
    assert contents(cli.folder / "real") == before
    assert done.code == code, done
    return done


def worktree(cli, main=None):
    git(main or repository(cli), "worktree", "add", cli.folder / "real/tree")
    return cli.folder / "real/tree"


def worktree_of_a_bare_repository(cli):
    git(cli.folder, "clone", "--bare", repository(cli), "real/bare")
    return worktree(cli, cli.folder / "real/bare")


def submodule(cli):
    top = repository(cli, "real/top")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", repository(cli), "sub")
    git(top, "commit", "-m", "second")
    return top / "sub"


def configured_work_tree(cli):
    git(main := repository(cli), "config", "core.worktree", main)
    return main


def linked_git_folder(cli):
    main = repository(cli)
    (main / ".git").symlink_to((main / ".git").rename(cli.folder / "real/store"))
    return main


def borrowed_objects(cli):
    git(cli.folder, "clone", "--shared", repository(cli), "real/clone")
    cli.write("real/clone/.git/objects/info/alternates", "../../../main/.git/objects\n")
    return cli.folder / "real/clone"


@pytest.mark.parametrize(
    "make",
    [
        worktree,
        worktree_of_a_bare_repository,
        submodule,
        configured_work_tree,
        linked_git_folder,
        borrowed_objects,
    ],
)
def test_the_copy_is_a_repository_of_its_own(cli, make):
    done = run(cli, make(cli), f"git status -s; {COMMIT}; git show HEAD:a.txt")
    assert done.out.split() == ["agent", "first", "new"]


def test_a_worktree_keeps_its_branch_and_index_and_not_the_main_ones_merge(cli):
    tree = worktree(cli)
    cli.write("real/tree/b.txt", ""), git(tree, "add", "b.txt")
    cli.write("real/main/.git/MERGE_HEAD", git(tree, "rev-parse", "HEAD"))
    done = run(cli, tree, "git status -sb; test ! -e .git/MERGE_HEAD")
    assert done.out == "## tree\nA  b.txt\n"


def test_the_copy_knows_nothing_of_linked_worktrees(cli):
    worktree(cli)
    script = "git worktree repair; git worktree remove -f tree || git worktree list"
    assert len(run(cli, "real/main", script).out.splitlines()) == 1


def test_a_submodule_in_a_worktree_is_detached_too(cli):
    tree = worktree(cli, submodule(cli).parent)
    git(tree, "-c", "protocol.file.allow=always", "submodule", "update", "--init")
    done = run(cli, tree, f"git status -s; (cd sub; {COMMIT}); git status -s")
    assert done.out.split() == ["agent", "first", "M", "sub"]


def test_the_variables_of_a_git_hook_do_not_lead_back(cli):
    main = repository(cli)
    cli.write("real/main/.git/index.lock", "")
    env = {"GIT_DIR": "/.git", "GIT_WORK_TREE": "", "GIT_INDEX_FILE": "/.git/index"}
    done = run(cli, main, COMMIT, env={name: f"{main}{end}" for name, end in env.items()})
    assert done.out.split() == ["agent", "first"]


def test_git_does_not_find_the_repository_around_the_logs(cli):
    git(cli.folder, "init"), cli.write("real/a.txt", "")
    assert "not a git repository" in run(cli, "real", "git status", home=False, code=128).err


def test_a_write_through_any_link_stays_in_the_copy(cli):
    project = cli.write("real/project/own.txt", "own ").parent
    shared = cli.write("real/shared/file.txt", "shared ").parent
    cli.write("real/tool.sh", "tool ").chmod(0o755)
    (shared / "back").symlink_to(project / "own.txt")
    (shared / "loop").symlink_to(shared)
    links = {
        "inside": "./own.txt",
        "absolute": project / "own.txt",
        "around": "../project/own.txt",
        "folder": shared,
        "relative": "../shared",
        "tool": cli.folder / "real/tool.sh",
        "dangling": cli.folder / "real/new.txt",
        "null": os.devnull,
    }
    for name, target in links.items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    written = "inside absolute around folder/back folder/loop/file.txt relative/file.txt tool"
    script = f"for f in {written} dangling null; do printf x >> $f; done"
    done = run(cli, project, f"{script}; cat own.txt folder/file.txt tool; readlink inside null")
    assert done.out == "own xxxxshared xxtool x./own.txt\n/dev/null\n"


def test_a_virtual_environment_works_and_is_the_copys_own(cli):
    venv = cli.folder / "real/.venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    tool = f"#!{venv}/bin/python\nimport sys, mine; print(sys.prefix, mine.__file__)"
    cli.write("real/.venv/bin/tool", tool).chmod(0o755)
    cli.write("real/mine.py", "")
    (next(venv.glob("lib/*/site-packages")) / "editable.pth").write_text(f"{venv.parent}\n")
    script = "pwd; test -L .venv/bin/python; . .venv/bin/activate; echo $VIRTUAL_ENV; tool"
    work, *paths = run(cli, "real", script).out.split()
    assert paths == [f"{work}/.venv", f"{work}/.venv", f"{work}/mine.py"]


def test_a_linked_package_keeps_its_program_beside_its_files(cli):
    cli.write("real/package/cli.sh", 'cat "$(dirname "$(realpath "$0")")/data"')
    cli.write("real/package/data", "found")
    modules = cli.write("real/app/node_modules/.bin/other", "").parent.parent
    (modules / "package").symlink_to("../../package")
    (modules / ".bin/cli").symlink_to("../package/cli.sh")
    assert run(cli, "real/app", "sh node_modules/.bin/cli").out == "found"


def test_a_link_that_cannot_be_copied_is_refused(cli):
    project = cli.write("real/project/a.txt", "").parent
    (project / "up").symlink_to("..")
    assert "up leads to" in run(cli, project, "touch up/new", code=2).err
    (project / "up").unlink()
    os.truncate(cli.write("data/huge", ""), 2 << 30)
    (project / "data").symlink_to(cli.folder / "data")
    assert "more than 1 GB" in run(cli, project, "true", code=2).err


def test_home_moves_the_folders_that_agents_are_told_of(cli):
    cli.write("real/a.txt", "")
    names = ["CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "PI_CODING_AGENT_DIR"]
    script = "".join(f'touch "${name}/state"; echo "${name}"; ' for name in names)
    env = dict.fromkeys([*names, "GIT_CONFIG_GLOBAL"], str(cli.folder / "real"))
    done = run(cli, "real", f"{script} git config --global a.b c; echo $HOME", env=env)
    *folders, home = done.out.split()
    assert all(Path(folder).is_relative_to(home) for folder in folders)


def test_a_crash_test_leaves_the_original_alone(cli):
    tree = worktree(cli)
    before = contents(cli.folder / "real")
    agent = """git commit --allow-empty -qm agent
    curl -s "$OPENAI_BASE_URL/responses" -d '{"model":"m","input":"hi"}'"""
    words = ["--step", "reply:a", "--saves", 0, "--at", "0:answered", "--home", "--copy", tree]
    done = cli("crashtest", *words, "--", "sh", "-ec", agent, code=None)
    assert done.json["points"] and contents(cli.folder / "real") == before
