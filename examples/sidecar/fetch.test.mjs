// A test that needs only fetch, and a server with the script that the examples beside it give:
//
//   llmstub serve --fresh --step error:rate_limit --step "reply:It worked the second time."
//   LLMSTUB_URL=http://127.0.0.1:8911 node --test fetch.test.mjs
import assert from "node:assert/strict";
import { test } from "node:test";

const { LLMSTUB_URL, LLMSTUB_TOKEN } = process.env;

async function control(route) {
  const headers = LLMSTUB_TOKEN ? { authorization: `Bearer ${LLMSTUB_TOKEN}` } : {};
  const response = await fetch(`${LLMSTUB_URL}/_llmstub/stubs/default/${route}`, { headers });
  const answer = await response.json();
  assert.ok(answer.ok, `${answer.error} ${answer.hint}`);
  return answer;
}

// Stands for the code under test.
async function agent(question, retries = 1) {
  const body = JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: question }] });
  const response = await fetch(`${LLMSTUB_URL}/v1/chat/completions`, { method: "POST", body });
  const answer = await response.json();
  if (response.status === 429 && retries > 0) {
    return agent(question, retries - 1);
  }
  return answer.choices[0].message.content;
}

test("a question is asked again after a rate limit", async () => {
  assert.equal(await agent("Does it work?"), "It worked the second time.");

  const { calls } = await control("calls");
  assert.deepEqual(calls.map((call) => call.status), [429, 200]);
  assert.equal(calls[1].messages[0].text, "Does it work?");

  const { check } = await control("check?all_played=1");
  assert.ok(check.ok, check.error);
});
