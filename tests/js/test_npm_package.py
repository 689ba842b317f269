"""The npm package as its users get it, under vitest, jest, node:test and Playwright.

These run third-party packages, so run them through scripts/isolated. Where a client could miss the
fixture's URL, its variable points at a stub of the test's own first, and never at a provider.
"""

import json
import re
import socket
import tempfile
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, send, until
from npm_project import PINNED, Project, install

import llmstub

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
OURS = 'import { test } from "llmstub/vitest";\n'
PROVIDER = 'import { openai } from "@ai-sdk/openai";\n'
AI_SDK = """
import { generateText } from "ai";
import { expect } from "vitest";

test("the default provider", async ({ llmstub }) => {
  await llmstub.load("reply:Oslo");
  const { text } = await generateText({ model: openai("gpt-5"), prompt: "The capital?" });
  expect(text).toBe("Oslo");
});

test("a swallowed expect", async ({ llmstub }) => {
  await llmstub.load({ reply: "Oslo", expect: { contains: "Norway" } });
  await generateText({ model: openai("gpt-5"), prompt: "And of Sweden?" }).catch(() => {});
});
"""
AGENTS = """
import { Agent, run } from "@openai/agents";
import { test } from "llmstub/vitest";
import { expect } from "vitest";

const agent = new Agent({ name: "guide" });

for (const city of ["Oslo", "Bergen"]) {
  test(`an agent in ${city}`, async ({ llmstub }) => {
    await llmstub.load(`reply:${city}`);
    expect((await run(agent, "Where?")).finalOutput).toBe(city);
    expect(await llmstub.requests()).toHaveLength(1);
  });
}
"""
WITH_REAL_CLIENTS = {
    "the default provider": "passed",
    "a swallowed expect": "failed",
    "an agent in Oslo": "passed",
    "an agent in Bergen": "passed",
}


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
    made.write("ask.js", ASK)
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


def having(run, status):
    return sorted(title for title, outcome in run.outcomes.items() if outcome == status)


def test_the_tarball_has_the_servers_version_and_brings_no_other_package(installed):
    assert [path.name for path in (installed / "node_modules").glob("[!.]*")] == ["llmstub"]
    manifest = json.loads((installed / "node_modules/llmstub/package.json").read_text())
    assert manifest["version"] == llmstub.__version__


def test_real_clients_need_only_the_import(project):
    project.write("ai.test.ts", OURS + PROVIDER + AI_SDK)
    project.write("agents.test.ts", AGENTS)
    run = project.vitest()
    assert run.outcomes == WITH_REAL_CLIENTS
    assert re.search(r"Call 0: expect_failed: .*Norway", run.printed)
    assert re.search(r"user +And of Sweden\?", run.printed)


def test_real_clients_in_any_order_on_a_sidecar_with_files_in_parallel(project, cli):
    sidecar = cli.serve("--dir", "sidecar", env={"LLMSTUB_TOKEN": "open-sesame"})
    project.add_plugin()
    project.write("ai.test.ts", PROVIDER + OURS + AI_SDK)
    project.write("agents.test.ts", AGENTS)
    # Each of these two ends only once the other has a stub too, and has been answered by it.
    meeting = """
    import { existsSync, writeFileSync } from "node:fs";
    test("meeting ME", { timeout: 60_000 }, async ({ llmstub }) => {
      await llmstub.load("reply:ME");
      writeFileSync("ME", "");
      await vi.waitUntil(() => existsSync("OTHER"), 60_000);
      expect(await ask()).toBe("ME");
    });
    """
    for me, other in ("ab", "ba"):
        project.write(f"{me}.test.ts", IMPORTS + meeting.replace("ME", me).replace("OTHER", other))
    run = project.vitest("--maxWorkers=3", LLMSTUB_URL=sidecar.url, LLMSTUB_TOKEN="open-sesame")
    assert run.outcomes == {**WITH_REAL_CLIENTS, "meeting a": "passed", "meeting b": "passed"}
    assert "Call 0: expect_failed" in run.printed
    assert "open-sesame" not in run.printed
    assert len(list(cli.folder.glob("sidecar/**/vitest-*/state.json"))) == 4
    listed = send(f"{sidecar.url}/_llmstub/stubs", headers={"authorization": "Bearer open-sesame"})
    assert [stub["name"] for stub in listed.json["stubs"]] == ["default"]


@pytest.mark.parametrize("flags", ["--pool=threads", "--pool=vmForks", "--no-isolate"])
@pytest.mark.parametrize("has_plugin", [True, False], ids=["plugin", "import"])
def test_a_url_that_is_read_once_serves_every_test_in_any_pool(project, flags, has_plugin):
    project.write("early.js", "export const url = process.env.OPENAI_BASE_URL;")
    early = 'import { url } from "./early.js";'
    if has_plugin:
        project.add_plugin(settings='{ setupFiles: "./early.js" }')
    tests = """
    for (const number of [1, 2]) {
      test(`FILE${number}`, async ({ llmstub }) => {
        await llmstub.load(`reply:FILE${number}`);
        expect(await ask("Hi", url)).toBe(`FILE${number}`);
        expect((await llmstub.requests()).map((request) => request.call)).toEqual([0]);
      });
    }
    """
    for name in "ab":
        imports = early + IMPORTS if has_plugin else IMPORTS + early
        project.write(f"{name}.test.ts", imports + tests.replace("FILE", name))
    run = project.vitest(flags, "--maxWorkers=1")
    assert (run.code, having(run, "passed")) == (0, ["a1", "a2", "b1", "b2"])


def test_a_client_from_before_the_import_is_refused_though_it_swallows_that(project, decoy):
    with socket.create_server(("127.0.0.1", 0)) as provider:
        address = f"127.0.0.1:{provider.getsockname()[1]}"
        tests = """
        import { url } from "./early.js";
        IMPORTS
        test("another stub", async ({ llmstub }) => { await ask("Hi", url).catch(() => {}); });
        test("TLS", async ({ llmstub }) => { await ask("Hi", "https://ADDRESS").catch(() => {}); });
        test("a later client", async ({ llmstub }) => { expect(await ask()).toBe("stub reply"); });
        """
        project.write("early.js", "export const url = process.env.OPENAI_BASE_URL;")
        project.write("a.test.ts", tests.replace("IMPORTS", IMPORTS).replace("ADDRESS", address))
        run = project.vitest()
        provider.setblocking(False)
        with pytest.raises(BlockingIOError):
            provider.accept()
    assert (having(run, "failed"), having(run, "passed")) == (
        ["TLS", "another stub"],
        ["a later client"],
    )
    assert f"refused a connection to {address}" in run.printed
    assert "plugins: [llmstub()]" in run.printed

    run = project.vitest(LLMSTUB_URL=decoy.url)
    assert (run.code, run.outcomes) == (1, {})
    assert "OPENAI_BASE_URL already points at another stub on the sidecar" in run.printed


def test_how_a_test_is_judged(project):
    project.add_plugin()
    tests = """
    const orphan = () => ask("done", undefined, "tool");
    let earlier;

    test("fails: by itself", async ({ llmstub }) => {
      expect(await ask("Shown with the failure")).toBe("other");
    });
    test("passes: a script with no call", async ({ llmstub }) => {
      earlier = llmstub;
      await llmstub.load("reply:a");
    });
    test("passes: an earlier stub is closed", async ({ llmstub }) => {
      await expect(earlier.load("reply:a")).rejects.toThrow("has been closed");
    });
    test("passes: no stub between tests", async () => expect(await ask()).toBeUndefined());
    test("passes: that call was not mine", async ({ llmstub }) => llmstub.load("reply:a"));
    test("passes: mocks", async ({ llmstub }) => {
      vi.useFakeTimers();
      vi.stubGlobal("fetch", () => { throw new Error("It was used."); });
      process.env.OPENAI_BASE_URL += "/changed";
      await expect(llmstub.waitFor({}, { timeoutMs: 1 })).rejects.toThrow("no call at all");
    });
    test("passes: a warning", async ({ llmstub }) => {
      vi.useRealTimers();
      vi.unstubAllGlobals();
      expect(await orphan()).toBe("stub reply");
    });
    test("skipped: with a problem", async ({ llmstub, skip }) => {
      await llmstub.load({ reply: "a", expect: { contains: "absent" } });
      await ask();
      skip();
    });
    test("fails: a timeout", { timeout: 500 }, async ({ llmstub }) => {
      await llmstub.load("hang:300");
      await ask("Left hanging").catch(() => {});
    });
    test.concurrent("fails: concurrent", async ({ llmstub }) => {});

    const demanding = (llmstubOptions) => test.extend({ llmstubOptions });
    demanding({ strict: true })("fails: strict", async ({ llmstub }) => {
      await llmstub.load("reply:a");
      await orphan();
    });
    demanding({ strict: true })("passes: a script that is not strict", async ({ llmstub }) => {
      await llmstub.loadScript({ steps: ["reply:a"], strict: false });
      await orphan();
    });
    demanding({ failOnWarning: true })("fails: a warning", async ({ llmstub }) => orphan());
    demanding({ allPlayed: true })("fails: a step is left", async ({ llmstub }) => {
      await llmstub.load("reply:a", "reply:b");
      await ask();
    });
    demanding({ allPlayed: true })("fails: no call", ({ llmstub }) => llmstub.load("reply:a"));
    demanding({ allPlayed: true })("passes: no script", async ({ llmstub }) => {});
    """
    project.write("a.test.ts", IMPORTS + tests)
    run = project.vitest()
    statuses = {"passes": "passed", "fails": "failed", "skipped": "skipped"}
    titles = re.findall(r'"((?:passes|fails|skipped): .*?)"', tests)
    assert run.outcomes == {title: statuses[title.partition(":")[0]] for title in titles}
    for words in (
        r"user +Shown with the failure",
        r"user +Left hanging",
        r"llmstub: script_unplayed: A script was loaded",
        r"llmstub: Call 0: tool_result_orphaned",
        r"1 call came to http://\S+/stubs/vitest-\w+/v1 while no test",
        r"cannot serve concurrent tests",
        r"1 of the script's 2 steps was never reached",
    ):
        assert re.search(words, run.printed), words


def test_the_plugins_options_and_a_folder_for_the_logs(project):
    project.add_plugin("{ allPlayed: true }")
    tests = """test("a", async ({ llmstub }) => { await llmstub.load("finish", "finish");
    await ask("Kept"); });"""
    project.write("a.test.ts", IMPORTS + tests)
    assert project.vitest(LLMSTUB_DIR="logs").outcomes == {"a": "failed"}
    assert any("Kept" in path.read_text() for path in project.folder.glob("logs/**/*.jsonl"))


def test_a_worker_that_is_killed_leaves_no_server(project):
    tests = 'test("a", ({ llmstub }) => { process.kill(process.pid, "SIGKILL"); });'
    project.write("a.test.ts", IMPORTS + tests)
    assert "Worker exited unexpectedly" in project.run("vitest", "run", "--no-cache").stdout


def test_the_manuals_examples_pass_and_have_the_right_types(project):
    """Each `ts` or `js` block of the page is a file, which its first line names."""
    page = (ROOT / "docs/javascript.md").read_text()
    for block in re.findall(r"(?ms)^```[tj]s\n(.*?)^```$", page):
        project.write(re.match(r"// (\S+)\n", block)[1], block)
    run = project.vitest(".test.ts")
    assert (run.code, set(run.outcomes.values())) == (0, {"passed"})
    for command, summary in (
        (["node", "--test", "--test-reporter=tap", "node.test.mjs"], "# pass 1"),
        (["jest", "--testRegex", "jest.test.cjs"], "Tests:       1 passed"),
        ([PINNED / ".bin/playwright", "test", "greeting.spec.ts"], "1 passed"),
    ):
        done = project.run(*command)
        assert (done.returncode, summary in done.stdout) == (0, True), done.stdout

    wrong = """
    import { error, Stub } from "llmstub";
    // @ts-expect-error
    Stub.start({ repy: "a" });
    // @ts-expect-error
    error("rate_limt");
    """
    project.write("wrong.ts", wrong)
    project.write("wrong.cts", wrong)
    options = {"strict": True, "noEmit": True, "skipLibCheck": True, "module": "nodenext"}
    project.write("tsconfig.json", json.dumps({"compilerOptions": {**options, "types": ["node"]}}))
    done = project.run(ROOT / "js/node_modules/.bin/tsc")
    assert done.returncode == 0, done.stdout


def test_jest_can_import_it_as_a_module(project):
    test = """
    import { Stub } from "llmstub";
    test("a", async () => {
      const stub = await Stub.start("reply:a");
      await expect(stub.check().finally(() => stub.close())).rejects.toThrow("got no call");
    }, 60000);
    """
    project.write("a.test.mjs", test)
    project.env["NODE_OPTIONS"] = "--experimental-vm-modules"
    done = project.run("jest", "--testRegex", "a.test.mjs")
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout


def test_a_retry_passes_after_the_stub_failed_the_first_attempt(project):
    tests = """
    let attempt = 0;
    test("retried", { retry: 1 }, async ({ llmstub }) => {
      await llmstub.load({ reply: "Yes", expect: { contains: "Oslo" } });
      await ask(attempt++ ? "Oslo" : "Bergen");
    });
    """
    project.write("a.test.ts", IMPORTS + tests)
    assert project.vitest().outcomes == {"retried": "passed"}


def test_a_variable_that_one_file_changed_is_set_again_before_the_next(project):
    project.add_plugin()
    tests = """
    const url = process.env.OPENAI_BASE_URL;
    test("FILE", async ({ llmstub }) => {
      process.env.OPENAI_BASE_URL = "changed";
      expect(url).toBe(llmstub.baseUrl);
    });
    """
    for name in "ab":
        project.write(f"{name}.test.ts", IMPORTS + tests.replace("FILE", name))
    assert having(project.vitest("--no-isolate", "--maxWorkers=1"), "passed") == ["a", "b"]
