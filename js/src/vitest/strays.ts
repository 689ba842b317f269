// What happens while no test has the fixture: calls to the worker's URL, and the guard's refusals.
// During a test they fail it. Outside any test they are warnings, as no test is to blame.

import { afterAll, beforeEach, type TestContext } from "vitest";
import { stubPath } from "../control.js";
import { failure } from "../errors.js";
import { warnOnce } from "../stub.js";
import type { Attempt, Worker } from "./worker.js";

interface Strays {
  failure: string | null;
  warning: string | null;
  strays: string;
}

/** Watches every test of the file that vitest is collecting. */
export function watchFile(worker: Worker): void {
  beforeEach(async ({ task, onTestFinished }) => {
    await watchTest(worker, { task, onTestFinished });
  });
  afterAll(() => warnOfStrays(worker));
}

/** Watches the present attempt at a test, unless that is being done. */
export async function watchTest(
  worker: Worker,
  { task, onTestFinished }: Pick<TestContext, "task" | "onTestFinished">,
): Promise<Attempt> {
  const known = worker.attempts.get(task.id);
  if (known) {
    return known;
  }
  const attempt = { strays: worker.strays, refusals: new Set<string>(), hasFixture: false };
  worker.attempts.set(task.id, attempt);
  onTestFinished(() => check(worker, attempt).finally(() => worker.attempts.delete(task.id)));
  // What came before this test belongs to those that are running, if any are.
  await (worker.attempts.size > 1 ? straysSince(worker, worker.strays) : warnOfStrays(worker));
  attempt.strays = worker.strays;
  return attempt;
}

async function check(worker: Worker, attempt: Attempt): Promise<void> {
  if (attempt.hasFixture) {
    return; // The fixture's verdict has covered it.
  }
  const calls = (await straysSince(worker, attempt.strays)).failure;
  // Nothing shows which of several concurrent tests made a call, so it fails them all.
  for (const refusal of worker.guard.takeRefusals()) {
    for (const running of worker.attempts.values()) {
      running.refusals.add(refusal);
    }
  }
  const reasons = [...attempt.refusals].concat(calls ?? []);
  if (reasons.length > 0) {
    throw failure(reasons.join("\n"));
  }
}

export async function warnOfStrays(worker: Worker): Promise<void> {
  const { warning } = await straysSince(worker, worker.strays);
  warnOnce(worker.guard.takeRefusals().concat(warning ?? []), new Set());
}

async function straysSince(worker: Worker, mark: string): Promise<Strays> {
  const query = { url: worker.url, strays: mark };
  const path = `${stubPath(worker.name)}/strays`;
  const answer = await worker.control.send<Strays>("GET", path, { query });
  worker.strays = answer.strays;
  return answer;
}
