"""A user's project that has installed the packed tarball, and what its test runs report."""

import json
import os
import re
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
ASK = """
export async function ask(content = "Hi", url = process.env.OPENAI_BASE_URL, role = "user") {
  const body = JSON.stringify({ model: "m", messages: [{ role, content, tool_call_id: "c" }] });
  const response = await fetch(`${url}/chat/completions`, { method: "POST", body });
  return (await response.json()).choices?.[0].message.content;
}
"""
IMPORTS = """
import { test } from "llmstub/vitest";
import { describe, expect, vi } from "vitest";
import { ask } from "./ask.js";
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
    errors: dict[str, str]
    """What each test failed with."""

    def having(self, status):
        return sorted(title for title, outcome in self.outcomes.items() if outcome == status)

    def assert_as_titled(self, source):
        """Each title in the source begins with what is to become of its test."""
        statuses = {"passes": "passed", "fails": "failed", "skipped": "skipped"}
        titles = re.findall(r'"((?:passes|fails|skipped): .*?)"', source)
        assert self.outcomes == {title: statuses[title.partition(":")[0]] for title in titles}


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
        self.write("ask.js", ASK)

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
        outcomes = {test["title"]: test["status"] for test in tests}
        errors = {test["title"]: "\n".join(test["failureMessages"]) for test in tests}
        return Run(done.returncode, done.stdout, outcomes, errors)
