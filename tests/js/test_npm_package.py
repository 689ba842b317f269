"""The npm package as its users get it, under vitest, jest, node:test and Playwright.

These run third-party packages, so run them through scripts/isolated. Where a client could miss the
fixture's URL, its variable points at a stub of the test's own first, and never at a provider.
"""

import json
import re

import pytest
from helpers import ROOT, send
from npm_project import IMPORTS, PINNED

import llmstub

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
    assert len(list(cli.folder.glob("sidecar/**/vitest-*/events.jsonl"))) == 4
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
    assert (run.code, run.having("passed")) == (0, ["a1", "a2", "b1", "b2"])


def test_how_a_test_is_judged(project):
    project.add_plugin()
    tests = """
    const orphan = () => ask("done", undefined, "tool");
    let earlier;

    test("fails: by itself", async ({ llmstub }) => {
      expect(await ask("Shown with the failure")).toBe("other");
    });
    test("fails: a script with no call", async ({ llmstub }) => {
      earlier = llmstub;
      await llmstub.load("reply:a");
    });
    test("passes: an earlier stub is closed", async ({ llmstub }) => {
      await expect(earlier.load("reply:a")).rejects.toThrow("has been closed");
    });
    test("passes: mocks", async ({ llmstub }) => {
      vi.useFakeTimers();
      vi.stubGlobal("fetch", () => { throw new Error("It was used."); });
      process.env.OPENAI_BASE_URL += "/changed";
      await expect(llmstub.waitFor({}, { timeoutMs: 1 })).rejects.toThrow("no call at all");
    });
    test("passes: the variables are set again", async ({ llmstub }) => {
      vi.useRealTimers();
      vi.unstubAllGlobals();
      expect(await ask()).toBe("stub reply");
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
    demanding({ strict: false })("passes: a warning", ({ llmstub }) => orphan());
    demanding({ strict: false, failOnWarning: true })("fails: warned", ({ llmstub }) => orphan());
    demanding({ allPlayed: true })("fails: a step is left", async ({ llmstub }) => {
      await llmstub.load("reply:a", "reply:b");
      await ask();
    });
    demanding({ allPlayed: true })("passes: no script", async ({ llmstub }) => {});
    """
    project.write("a.test.ts", IMPORTS + tests)
    run = project.vitest()
    run.assert_as_titled(tests)
    for words in (
        r"user +Shown with the failure",
        r"user +Left hanging",
        r"llmstub: Call 0: tool_result_orphaned",
        r"cannot serve concurrent tests",
        r"1 of the script's 2 steps was never reached",
    ):
        assert re.search(words, run.printed), words


def test_what_fails_by_default_and_the_ways_to_allow_it(project):
    project.add_plugin()
    tests = """
    const given = (llmstubOptions) => test.extend({ llmstubOptions });
    const tools = [{ type: "function", function: {
      name: "pay", parameters: { type: "object", required: ["sum"] },
    } }];
    async function call({ baseUrl }, role = "user") {
      const messages = [{ role, content: "Hi", tool_call_id: "c" }];
      const body = JSON.stringify({ model: "m", messages, tools });
      await fetch(`${baseUrl}/chat/completions`, { method: "POST", body });
    }
    const rule = { when: { contains: "absent" }, reply: "b", times: 1 };
    const cases = {
      tool_result_orphaned: [{ steps: ["reply:a"] }, "tool"],
      expect_unreached: [{ steps: ["reply:a", { reply: "b", expect: { contains: "Hi" } }] }],
      tool_not_offered: [{ steps: [{ tool: "pya", args: { sum: 1 } }] }],
      arguments_invalid: [{ steps: [{ tool: "pay", args: {} }] }],
      rule_unplayed: [{ steps: ["reply:a"], rules: [rule] }],
      script_unplayed: [{ steps: ["reply:a"] }, null],
    };
    const playing = (script, role) => async ({ llmstub }) => {
      await llmstub.loadScript(script);
      if (role !== null) await call(llmstub, role);
    };
    for (const [code, [script, role]] of Object.entries(cases)) {
      test(code, playing(script, role));
      given({ allow: ["step_stolen", code] })(`allowed ${code}`, playing(script, role));
    }
    const lenient = given({ strict: false });
    lenient("strict is off", playing({ steps: ["reply:a"] }, "tool"));
    lenient("a strict script", playing({ steps: ["reply:a"], strict: true }, "tool"));
    test("a lenient script", playing({ steps: ["reply:a"], strict: false }, "tool"));
    test("optional", playing({ steps: ["reply:a"], rules: [{ ...rule, optional: true }] }));
    test("no script", ({ llmstub }) => call(llmstub, "tool"));
    given({ allow: ["tool_result_orphaned"] })("both lists", playing(
      { ...cases.rule_unplayed[0], allow: ["rule_unplayed"] }, "tool",
    ));
    """
    project.write("a.test.ts", IMPORTS + tests)
    run = project.vitest()
    codes = re.findall(r"(\w+): \[\{ steps", tests)
    assert run.having("failed") == sorted([*codes, "a strict script", "no script"])
    assert len(run.having("passed")) == len(codes) + 4
    for code in codes:
        assert code in run.errors[code]


def test_a_wait_counts_from_the_last_load(project):
    tests = """
    test("a", async ({ llmstub }) => {
      await ask("early");
      await llmstub.load("reply:a");
      await ask("late");
      const early = (since) => llmstub.waitFor({ contains: "early" }, { since, timeoutMs: 0 });
      await expect(early()).rejects.toThrow("0 came");
      expect([(await early("start")).call, (await early("all")).call]).toEqual([0, 0]);
      expect((await llmstub.waitFor()).call).toBe(1);
    });
    """
    project.write("a.test.ts", IMPORTS + tests)
    assert project.vitest().outcomes == {"a": "passed"}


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
    // @ts-expect-error
    const code: import("llmstub").Code = "tool_not_ofered";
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
    assert project.vitest("--no-isolate", "--maxWorkers=1").having("passed") == ["a", "b"]
