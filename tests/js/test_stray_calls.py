"""Calls that come to a vitest worker's URL while no test has the fixture."""

import re

import pytest
from npm_project import IMPORTS

HEAD = IMPORTS + 'import { afterAll, beforeAll, test as plain } from "vitest";'
BETWEEN = r"llmstub: (\d+) calls? came to http://\S+/stubs/vitest-\w+/v1 while no test"


@pytest.fixture(params=["plugin", "import"])
def project(project, request):
    if request.param == "plugin":
        project.add_plugin()
    return project


def test_a_call_fails_the_test_that_lacks_the_fixture(project):
    tests = """
    test("fails: the first", () => ask());
    test("passes: with the fixture", ({ llmstub }) => ask());
    plain("fails: vitest's own", () => ask());
    plain("passes: no call", () => {});
    test.each([1])("fails: each", () => ask());

    let attempt = 0;
    test("passes: a retry with no call", { retry: 1 }, () => attempt++ || ask());
    test("passes: there was a retry", () => expect(attempt).toBe(2));
    test("fails: a call in each retry", { retry: 1 }, () => ask());

    // The caller ends last, so the other one must not have used up its call.
    let called, ended;
    const call = new Promise((resolve) => { called = resolve; });
    const end = new Promise((resolve) => { ended = resolve; });
    test.concurrent("fails: the caller", async () => {
      await vi.waitUntil(() => attempt === 0, 4000);
      called(await ask());
      await end;
    });
    test.concurrent("fails: beside the caller", async ({ onTestFailed }) => {
      attempt = 0;
      onTestFailed(ended);
      await call;
    });
    test("passes: after those", () => {});
    test("fails: the last", () => ask());
    """
    project.write("a.test.ts", HEAD + tests)
    run = project.vitest()
    run.assert_as_titled(tests)
    assert run.errors["fails: the last"].count("1 call came to") == 1
    assert "does not ask for the llmstub fixture" in run.errors["fails: the last"]
    assert not re.search(BETWEEN, run.printed)


def test_a_call_outside_any_test_is_a_warning(project):
    tests = """
    const calls = (count) => () => Promise.all(Array.from({ length: count }, () => ask()));
    await calls(1)();
    plain("passes: without the fixture", () => {});
    describe("later", () => {
      beforeAll(calls(2));
      const demanding = test.extend({ llmstubOptions: { failOnWarning: true } });
      demanding("passes: with the fixture", ({ llmstub }) => {});
    });
    afterAll(calls(3));
    """
    project.write("a.test.ts", HEAD + tests)
    run = project.vitest()
    run.assert_as_titled(tests)
    assert (run.code, re.findall(BETWEEN, run.printed)) == (0, ["1", "2", "3"])


def test_every_file_of_a_worker_is_watched(project):
    tests = 'test("FILE", () => ask()); afterAll(() => ask());'
    for name in "ab":
        project.write(f"{name}.test.ts", HEAD + tests.replace("FILE", name))
    run = project.vitest("--no-isolate", "--maxWorkers=1")
    assert (run.having("failed"), re.findall(BETWEEN, run.printed)) == (["a", "b"], ["1", "1"])
