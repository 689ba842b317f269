"""A user's project that has installed the packed tarball, and what its test runs report."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from helpers import ROOT

PINNED = ROOT / "tests/js/node_modules"
PLUGIN = """
import { llmstub } from "llmstub/vitest/plugin";
export default { plugins: [llmstub(OPTIONS)], test: SETTINGS };
"""


def install(top):
    """Returns an empty project with the tarball in it. The pinned packages are in its parent."""
    subprocess.run(["npm", "pack", "--pack-destination", top], cwd=ROOT / "js", check=True)
    (top / "node_modules").symlink_to(PINNED)
    folder = top / "project"
    folder.mkdir()
    (folder / "package.json").write_text("{}")
    command = ["npm", "install", "--offline", "--no-audit", *top.glob("*.tgz")]
    subprocess.run(command, cwd=folder, check=True)
    return folder


class Run(NamedTuple):
    code: int
    printed: str
    """What a user sees in the terminal."""
    outcomes: dict[str, str]
    """The status of each test, by its title."""


class Project:
    def __init__(self, folder, temporary):
        self.folder = folder
        self.env = {
            **os.environ,
            "PATH": os.pathsep.join(
                [str(Path(sys.executable).parent), str(PINNED / ".bin"), os.environ["PATH"]]
            ),
            "TMPDIR": str(temporary),
            "NO_COLOR": "1",
        }
        self.write("package.json", '{"type": "module"}')

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def add_plugin(self, options="{}", settings="{}"):
        config = PLUGIN.replace("OPTIONS", options).replace("SETTINGS", settings)
        self.write("vitest.config.ts", config)

    def run(self, *command, **env):
        return subprocess.run(
            command,
            cwd=self.folder,
            env={**self.env, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )

    def vitest(self, *flags, **env):
        reporters = ["--reporter=default", "--reporter=json", "--outputFile=report.json"]
        done = self.run("vitest", "run", "--no-cache", *reporters, *flags, **env)
        print(done.stdout)
        report = json.loads((self.folder / "report.json").read_text())
        tests = [test for file in report["testResults"] for test in file["assertionResults"]]
        return Run(done.returncode, done.stdout, {test["title"]: test["status"] for test in tests})
