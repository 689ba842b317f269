"""What the vitest fixture costs a test after the first."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.servers import LLMSTUB, Row

_PACKAGE = Path(__file__).parent.parent / "js"
_TESTS = 500
_TARGET_MS = 10
_CONFIG = """
import { llmstub } from "llmstub/vitest/plugin";
export default { plugins: [llmstub()] };
"""
# The clock runs across all the tests, so it has each one's setup and teardown.
_FILE = """
import { writeFileSync } from "node:fs";
import { test } from "llmstub/vitest";

const times = {};
const kinds = {
  bare: async () => {},
  fixture: async ({ llmstub }) => {},
  load: ({ llmstub }) => llmstub.loadScript({ steps: ["tool:a"], allow: ["script_unplayed"] }),
};
test("first", kinds.load);
for (const [kind, body] of Object.entries(kinds)) {
  test("start", () => { times[kind] = -performance.now(); });
  for (let number = 0; number < TESTS; number++) test(kind, body);
  test("end", () => { times[kind] += performance.now(); });
}
test("save", () => writeFileSync("times.json", JSON.stringify(times)));
"""


def _install(folder: Path) -> None:
    """The folder gets the packed package, and the vitest that it is developed with."""
    vitest = json.loads((_PACKAGE / "package.json").read_text())["devDependencies"]["vitest"]
    _npm(_PACKAGE, "install")
    _npm(_PACKAGE, "pack", "--pack-destination", str(folder))
    (folder / "package.json").write_text('{"type": "module"}')
    _npm(folder, "install", f"vitest@{vitest}", *map(str, folder.glob("*.tgz")))


def _npm(folder: Path, *words: str) -> None:
    subprocess.run(["npm", "--silent", *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def _milliseconds(folder: Path) -> dict[str, float]:
    command = ["node_modules/.bin/vitest", "run", "--reporter=dot"]
    env = {**os.environ, "LLMSTUB_BIN": LLMSTUB}
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return dict(json.loads((folder / "times.json").read_text()))


def cost(folder: Path) -> Iterator[Row]:
    _install(folder)
    (folder / "vitest.config.js").write_text(_CONFIG)
    (folder / "cost.test.js").write_text(_FILE.replace("TESTS", str(_TESTS)))
    runs = [_milliseconds(folder) for _ in range(3)]
    for kind, label in (("fixture", "the fixture"), ("load", "with a `load`")):
        ms = median(run[kind] - run["bare"] for run in runs) / _TESTS
        yield f"a vitest test, {label}", f"{ms:.1f} ms", f"{_TARGET_MS} ms", ms <= _TARGET_MS
