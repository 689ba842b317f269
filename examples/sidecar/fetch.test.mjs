// A test that needs only fetch and a running server: LLMSTUB_URL=http://127.0.0.1:8911 node --test
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

const { LLMSTUB_URL, LLMSTUB_TOKEN } = process.env;

async function control(method, path, body) {
  const headers = LLMSTUB_TOKEN ? { authorization: `Bearer ${LLMSTUB_TOKEN}` } : {};
  const response = await fetch(`${LLMSTUB_URL}/_llmstub${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

// Stands for the code under test.
async function agent(baseUrl, question) {
  const body = JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: question }] });
  const response = await fetch(`${baseUrl}/chat/completions`, { method: "POST", body });
  return (await response.json()).choices[0].message.content;
}

test("the question reaches the model, and its answer comes back", async (t) => {
  const stub = `/stubs/${randomUUID()}`;
  const [{ base_url }] = await control("PUT", stub, [{ hold: "answer", reply: "Oslo" }]);
  t.after(() => control("DELETE", stub));

  const answer = agent(base_url, "What is the capital of Norway?");
  const requests = await control("GET", `${stub}/requests?contains=Norway&role=user&wait=10`);
  assert.equal(requests.length, 1);

  await control("POST", `${stub}/release?gate=answer`);
  assert.equal(await answer, "Oslo");
  assert.equal((await control("GET", stub))[0].problems, 0);
});
