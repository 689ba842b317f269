// Importing this module points the SDKs' variables at the worker's URL, unless the plugin has.

import { test as base, type RunnerTestCase } from "vitest";
import { LlmstubError } from "../errors.js";
import type { Stub } from "../stub.js";
import { warnOfStrays, watchFile, watchTest } from "./strays.js";
import { type FixtureOptions, TestStub } from "./test-stub.js";
import { thisWorker } from "./worker.js";

export * from "../index.js";
export type { FixtureOptions };

export interface Fixtures {
  /** A stub that the SDKs' variables point at. A problem on it fails the test. */
  llmstub: Stub;
  llmstubOptions: FixtureOptions;
}

const worker = await thisWorker({ hasPlugin: false });
if (!worker.hasPlugin) {
  watchFile(worker);
}

// Without isolation, only a worker's first file evaluates this module. These two watch the others.
const watched = base.extend<{ llmstubFile: undefined; llmstubTest: undefined }>({
  llmstubFile: [
    // biome-ignore lint/correctness/noEmptyPattern: vitest reads what a fixture needs from it.
    ({}, use) => use(undefined).then(() => warnOfStrays(worker)),
    { auto: true, scope: "file" },
  ],
  llmstubTest: [
    ({ task, onTestFinished }, use) =>
      watchTest(worker, { task, onTestFinished }).then(() => use(undefined)),
    { auto: true },
  ],
});

export const test = (worker.hasPlugin ? base : (watched as typeof base)).extend<Fixtures>({
  llmstubOptions: [{}, { injected: true }],
  llmstub: async ({ task, llmstubOptions, onTestFinished }, use) => {
    if (isConcurrent(task)) {
      throw new LlmstubError(
        "The llmstub fixture cannot serve concurrent tests, because they would share its URL.",
        "Run this test in sequence, or give its client the baseUrl of its own Stub.start().",
      );
    }
    const attempt = await watchTest(worker, { task, onTestFinished });
    const own = await TestStub.begin(worker, llmstubOptions);
    attempt.hasFixture = true;
    // An error in a fixture's teardown would be thrown again in every retry of the test.
    onTestFinished(async () => {
      try {
        await judge(own, task);
      } finally {
        await own.end();
      }
    });
    await use(own.stub);
  },
});

export const it = test;

/** A test that is itself sequential still runs beside those of other concurrent suites. */
function isConcurrent(task: { concurrent?: boolean; suite?: RunnerTestCase["suite"] }): boolean {
  return Boolean(task.concurrent) || (task.suite !== undefined && isConcurrent(task.suite));
}

async function judge(own: TestStub, task: Readonly<RunnerTestCase>): Promise<void> {
  const error = task.result?.state === "fail" ? task.result.errors?.at(-1) : undefined;
  if (error) {
    error.message += `\n\n${await own.explain()}`;
  } else if (task.result?.state === "skip") {
    await own.explain();
  } else {
    await own.check();
  }
}
