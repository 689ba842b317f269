// `Stub` under node:test, against real servers. It imports the built package by its own name.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { inspect, promisify } from "node:util";
import { error, fault, finish, hang, hold, reply, Stub, status, tool } from "llmstub";

let server;
let stubs = 0;

before(async () => {
  server = await Stub.start("reply:from start");
});
after(() => server.close());

async function loaded(...steps) {
  stubs += 1;
  const stub = await Stub.connect(server.url, { name: `stub-${stubs}` });
  await stub.load(...steps);
  return stub;
}

function post(stub, messages, more = {}, signal = undefined) {
  const body = JSON.stringify({ model: "m", messages, ...more });
  return fetch(`${stub.baseUrl}/chat/completions`, { method: "POST", body, signal });
}

async function ask(stub, content = "Hi", signal = undefined) {
  const response = await post(stub, [{ role: "user", content }], {}, signal);
  return (await response.json()).choices?.[0].message.content;
}

function folder(t) {
  const path = mkdtempSync(join(tmpdir(), "js-test-"));
  t.after(() => rmSync(path, { recursive: true }));
  return path;
}

function setEnv(t, variables) {
  const earlier = process.env;
  process.env = { ...earlier, ...variables };
  t.after(() => {
    process.env = earlier;
  });
}

test("a started stub plays its steps", async () => {
  assert.equal(await ask(server), "from start");
  await server.check({ allPlayed: true });
});

test("each builder makes a step that the server plays", async () => {
  const steps = [
    reply("a", { usage: [1, 2] }),
    tool("f"),
    finish(),
    hang(0),
    status(418, { why: "teapot" }),
    error("rate_limit"),
    fault("empty"),
  ];
  const stub = await loaded(...steps);
  for (const _ of steps) {
    await (await post(stub, [{ role: "user", content: "Hi" }])).text();
  }
  const played = (await stub.requests()).map((request) => request.step);
  assert.deepEqual(played, [
    { reply: "a", usage: [1, 2] },
    { tool: "f" },
    { reply: "done" },
    { hang: 0 },
    { status: 418, body: { why: "teapot" } },
    { error: "rate_limit" },
    { fault: "empty" },
  ]);
});

test("a request has its messages, model and tools in the neutral form", async () => {
  const stub = await loaded("reply:a");
  const call = { id: "c", type: "function", function: { name: "f", arguments: '{"n":1}' } };
  const messages = [
    { role: "user", content: "Hé" },
    { role: "assistant", tool_calls: [call] },
    { role: "tool", tool_call_id: "c", content: "done" },
  ];
  await post(stub, messages, { tools: [{ type: "function", function: { name: "f" } }] });
  const request = await stub.waitFor({ role: "tool", contains: "done" });
  assert.deepEqual([request.model, request.tools, request.messages[0].text], ["m", ["f"], "Hé"]);
  assert.deepEqual(request.messages[1].tool_calls[0].args, { n: 1 });
  assert.deepEqual(await stub.requests(), [request]);
});

test("a wait that misses says what came instead", async () => {
  const stub = await loaded("reply:a");
  await ask(stub, "Bergen");
  await assert.rejects(stub.waitFor({ contains: "Oslo" }, { timeoutMs: 10 }), {
    name: "AssertionError",
    message: /Waited 0.01 s for 1 request with .*Oslo.*; 0 came.\nCall 0: /,
  });
});

test("a held call is seen, and goes on when it is released", async () => {
  const stub = await loaded(hold("go", { reply: "Now." }));
  const answer = ask(stub);
  await stub.waitFor();
  assert.equal(await stub.release("go"), 1);
  assert.equal(await answer, "Now.");
  await assert.rejects(stub.release("go", { timeoutMs: 0 }), /No call came to the gate 'go'/);
});

test("a hang-up is waited for", async () => {
  const stub = await loaded(hang(300));
  const leaving = new AbortController();
  const answer = assert.rejects(ask(stub, "Hi", leaving.signal));
  await stub.waitFor();
  await assert.rejects(stub.waitForHangup({}, { timeoutMs: 0 }), /whose client hung up/);
  leaving.abort();
  await answer;
  assert.equal((await stub.waitForHangup()).call, 0);
});

test("check fails on no call, on a problem and if asked on unplayed steps", async () => {
  const stub = await loaded("reply:a", "reply:b", "reply:c");
  await assert.rejects(stub.check(), /The stub got no call/);
  await stub.check({ allowEmpty: true });
  await ask(stub, "Oslo");
  await assert.rejects(stub.check({ allPlayed: true }), /2 of the script's 3 steps/);
  await stub.load(reply("a", { expect: { contains: "Oslo" } }));
  await assert.rejects(stub.check(), /expect_unreached/);
  await ask(stub, "Bergen");
  await assert.rejects(stub.check(), /Call 1: expect_failed/);
  assert.match(await stub.transcript(), /user +Bergen/);
});

test("check prints a warning once, or fails on it", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const stub = await loaded("reply:a");
  await stub.loadScript({ steps: ["reply:a"], strict: false });
  await post(stub, [{ role: "tool", tool_call_id: "c", content: "done" }]);
  await stub.check();
  await stub.check();
  assert.equal(warn.mock.callCount(), 1);
  await assert.rejects(stub.check({ failOnWarning: true }), /tool_result_orphaned/);
});

test("a connected stub sees calls and effects from then on", async () => {
  const first = await loaded("reply:a");
  const effects = first.env.LLMSTUB_EFFECTS_URL;
  await ask(first, "early");
  await fetch(`${effects}/early`, { method: "POST" });
  const second = await Stub.connect(first.baseUrl);
  await ask(first, "late");
  await fetch(`${effects}/mail`, { method: "POST", body: "[1]" });
  const [request, ...more] = await second.requests();
  assert.deepEqual([request.messages[0].text, more], ["late", []]);
  assert.deepEqual(await second.effects(), [{ name: "mail", key: null, text: "[1]", body: [1] }]);
});

test("a script answers an effect, and says how often it must happen", async () => {
  const stub = await loaded("reply:a");
  await stub.loadScript({ steps: ["reply:a"], effects: { pay: { body: { id: 1 }, times: 1 } } });
  await ask(stub, "Pay.");
  await assert.rejects(stub.check(), /effect_count: The effect 'pay' happened 0 times/);
  const answer = await fetch(`${stub.env.LLMSTUB_EFFECTS_URL}/pay`, { method: "POST" });
  assert.deepEqual(await answer.json(), { id: 1 });
  await stub.check();
});

test("a whole script is loaded from an object or a file", async (t) => {
  const stub = await loaded("reply:a");
  await stub.loadScript({ rules: [{ when: { contains: "Hi" }, reply: "rule" }] });
  assert.equal(await ask(stub), "rule");
  const file = join(folder(t), "steps.yaml");
  writeFileSync(file, "- reply: one\n- reply: two\n");
  await stub.loadScript(file);
  await ask(stub);
  await stub.loadScript(file, { keepPosition: true });
  assert.equal(await ask(stub), "two");
});

test("env points the SDKs at the stub, past a proxy and without real keys", async (t) => {
  setEnv(t, { OPENAI_API_KEY: "real", OPENAI_ADMIN_KEY: "real", OTHER: "kept" });
  Object.assign(process.env, { no_proxy: "a", NO_PROXY: "b,a" });
  const { env, baseUrl } = await loaded("reply:a");
  assert.deepEqual([env.OPENAI_BASE_URL, env.OTHER], [baseUrl, "kept"]);
  assert.equal(env.NO_PROXY, "a,b,127.0.0.1");
  assert.ok(!Object.values(env).includes("real"));
});

test("bad input is told why", async () => {
  const stub = await loaded("reply:a");
  await assert.rejects(stub.load({ repy: "a" }), { name: "LlmstubError", message: /'reply'/ });
  await assert.rejects(stub.load(), /load needs steps/);
  await assert.rejects(stub.load(hang(Infinity)), /hang cannot be sent as JSON/);
  await assert.rejects(stub.waitFor({ contain: "a" }), /Did you mean 'contains'/);
  await assert.rejects(stub.waitFor({ regex: /a/ }), /regex is a RegExp/);
  await assert.rejects(stub.waitFor("Oslo"), /must be a match/);
  await assert.rejects(Stub.connect(server.url, { name: "a b" }), /not a valid stub name/);
  await assert.rejects((await Stub.connect(`${server.url}/stubs/absent`)).requests(), /no log/);
  await stub.close();
  await assert.rejects(stub.requests(), /has been closed/);
});

test("no credential is shown", async () => {
  const isSilent = (thrown) => !inspect(thrown).includes("sesame");
  await assert.rejects(Stub.connect(server.url.replace("//", "//me:sesame@")), isSilent);
  await assert.rejects(Stub.connect(server.url, { token: "open\nsesame" }), isSilent);
  assert.ok(isSilent(await Stub.connect(server.url, { token: "sesame" })));
});

test("a server that is foreign or gone is told", async () => {
  const foreign = http.createServer((_, response) => response.end("Hello")).listen(0, "127.0.0.1");
  await once(foreign, "listening");
  const url = `http://127.0.0.1:${foreign.address().port}`;
  await assert.rejects(Stub.connect(url), /is not llmstub/);
  foreign.removeAllListeners("request").on("request", (request) => request.destroy());
  await assert.rejects(Stub.connect(url), /Cannot reach/);
  foreign.close();
});

test("control calls pass by fake timers, a mocked fetch and the global agent", async (t) => {
  const refuse = () => assert.fail("It was used.");
  t.mock.timers.enable();
  t.mock.method(globalThis, "fetch", refuse);
  // A proxy from the environment is applied by the global agent.
  t.mock.method(http.globalAgent, "addRequest", refuse);
  const stub = await loaded("reply:a");
  await assert.rejects(stub.waitFor({}, { timeoutMs: 10 }), /got no call at all/);
});

test("with no llmstub to run, it says how to install one", async (t) => {
  setEnv(t, { PATH: folder(t), LLMSTUB_BIN: "" });
  await assert.rejects(Stub.start(), /Cannot run llmstub: ENOENT.\n.*not on PyPI.*pip install/);
});

test("a program that ends at once is quoted", async (t) => {
  const program = join(folder(t), "broken");
  writeFileSync(program, "#!/bin/sh\necho No module named llmstub >&2\n", { mode: 0o755 });
  setEnv(t, { LLMSTUB_BIN: program });
  await assert.rejects(Stub.start(), /ended before it listened.\nNo module named llmstub/);
});

test("a bad step and a close leave no folder, whatever the variables say", async (t) => {
  const temporary = folder(t);
  setEnv(t, { TMPDIR: temporary, LLMSTUB_DIR: temporary, LLMSTUB_TOKEN: "other" });
  await assert.rejects(Stub.start("replay:a"), { name: "LlmstubError" });
  await (await Stub.start()).close();
  assert.deepEqual(readdirSync(temporary), []);
});

const STARTS = 'import { Stub } from "llmstub"; await Stub.start(); console.log("started");';

test("a stub that is never closed does not keep its process alive", async () => {
  await promisify(execFile)(process.execPath, ["--input-type=module", "-e", STARTS]);
});

test("a parent that is killed with its whole group leaves nothing behind", async (t) => {
  const temporary = folder(t);
  const words = ["--input-type=module", "-e", `${STARTS} process.stdin.resume();`];
  const env = { ...process.env, TMPDIR: temporary };
  const parent = spawn(process.execPath, words, { env, detached: true });
  await once(parent.stdout, "data");
  assert.equal(readdirSync(temporary).length, 1);
  process.kill(-parent.pid, "SIGKILL");
  // The server removes its folder only after it has stopped serving.
  const deadline = Date.now() + 20_000;
  while (readdirSync(temporary).length > 0) {
    assert.ok(Date.now() < deadline, "The server's folder is still there.");
    await setImmediate();
  }
});
