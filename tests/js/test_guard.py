"""What a vitest worker cannot send to. Every host here is a decoy on the loopback."""

import re
import subprocess

import pytest
from helpers import ROOT
from npm_project import IMPORTS

PROVIDER = "team.openai.azure.com"
OTHER = "payments.test"
WAYS = ("fetch", "agent", "tunnel", "plainTunnel", "proxy", "http2", "raw")
SETTINGS = '{ globalSetup: "./decoys.js" }'
# A module that is imported first, and that leaves its connections open.
EARLY = f"""
import {{ waysTo }} from "./decoys.js";
export const gateway = `http://127.0.0.1:${{process.env.GATEWAY_PORT}}`;
export const [open, fresh] = [waysTo("{PROVIDER}"), waysTo("{PROVIDER.upper()}")];
export const other = waysTo("{OTHER}");
for (const send of Object.values(open)) await send("before");
await (await fetch(`${{gateway}}/before`)).text();
"""
HEAD = 'import "./early.js"; import { fresh, gateway, open, other } from "./early.js";' + IMPORTS


@pytest.fixture
def project(project):
    names = f"subjectAltName=DNS:{PROVIDER},DNS:{OTHER}"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=a"
    subprocess.run([*command.split(), "-addext", names], cwd=project.folder, check=True)
    project.env["NODE_EXTRA_CA_CERTS"] = "cert.pem"
    project.write("decoys.js", (ROOT / "tests/js/decoys.js").read_text())
    project.write("early.js", EARLY)
    project.write("vitest.config.ts", f"export default {{ test: {SETTINGS} }};")
    return project


def received(project):
    return set((project.folder / "received").read_text().split())


@pytest.mark.parametrize("pool", ["forks", "vmThreads"])
@pytest.mark.parametrize("has_plugin", [True, False], ids=["plugin", "import"])
def test_a_test_with_the_fixture_reaches_other_hosts_only(project, has_plugin, pool):
    if has_plugin:
        project.add_plugin(settings=SETTINGS)
    each = """
    test("fails: open WAY", ({ llmstub }) => open.WAY("leak").catch(() => {}));
    test("fails: fresh WAY", ({ llmstub }) => fresh.WAY("leak").catch(() => {}));
    test("passes: other WAY", ({ llmstub }) => other.WAY("WAY"));
    """
    tests = """
    test("fails: the earlier URL", ({ llmstub }) => fetch(`${gateway}/leak`).catch(() => {}));
    test("passes: the stub", async ({ llmstub }) => expect(await ask()).toBe("stub reply"));
    """ + "".join(each.replace("WAY", way) for way in WAYS)
    project.write("a.test.ts", HEAD + tests)
    run = project.vitest(f"--pool={pool}")
    assert (received(project), "Unhandled" in run.printed) == ({"before", *WAYS}, False)
    run.assert_as_titled(tests)
    for title in run.having("failed"):
        assert "llmstub refused to send to" in run.errors[title], title
    assert f"refused to send to {PROVIDER}:" in run.errors["fails: open tunnel"]
    assert ("plugins: [llmstub()]" in run.printed) is not has_plugin


def test_with_the_plugin_a_test_without_the_fixture_is_left_alone(project):
    project.add_plugin(settings=SETTINGS)
    tests = """
    test("passes: with", ({ llmstub }) => {});
    test("passes: without", async () => {
      await fetch(`${gateway}/gateway`);
      for (const [way, send] of Object.entries(open)) await send(way);
    });
    """
    project.write("a.test.ts", HEAD + tests)
    project.vitest().assert_as_titled(tests)
    assert received(project) == {"before", "gateway", *WAYS}


def test_without_the_plugin_a_client_from_before_the_import_is_stopped_anywhere(project):
    tests = """
    await open.agent("leak").catch(() => {});
    test("passes: another host", () => other.fetch("other"));
    test("fails: a provider", () => open.fetch("leak").catch(() => {}));
    test("fails: the earlier URL", () => fetch(`${gateway}/leak`).catch(() => {}));
    test("passes: the next", ({ llmstub }) => {});
    """
    project.write("a.test.ts", HEAD + tests)
    run = project.vitest()
    assert received(project) == {"before", "other"}
    run.assert_as_titled(tests)
    assert re.search(r"stderr .* another host\n.*refused to send to", run.printed)


def test_an_address_that_a_module_put_in_a_variable_is_refused_too(project):
    project.add_plugin(settings=SETTINGS)
    tests = """
    const host = `127.0.0.1:${process.env.PLAIN_PORT}`;
    process.env.OLLAMA_HOST = host;
    test("passes: the first", ({ llmstub }) => {});
    test("fails: a later one", ({ llmstub }) => fetch(`http://${host}/leak`).catch(() => {}));
    """
    project.write("a.test.ts", HEAD + tests)
    project.vitest().assert_as_titled(tests)
    assert received(project) == {"before"}


def test_variables_that_point_at_the_sidecar_need_the_plugin(project, cli):
    sidecar = cli.serve("--dir", "sidecar")
    env = {"LLMSTUB_URL": sidecar.url, "OPENAI_BASE_URL": f"{sidecar.url}/v1"}
    tests = 'test("a", async ({ llmstub }) => expect(await ask()).toBe("stub reply"));'
    project.write("a.test.ts", IMPORTS + tests)
    run = project.vitest(**env)
    assert (run.code, run.outcomes) == (1, {})
    assert "OPENAI_BASE_URL already points at another stub on the sidecar" in run.printed
    project.add_plugin()
    assert project.vitest(**env).outcomes == {"a": "passed"}
