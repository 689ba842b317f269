import { fileURLToPath } from "node:url";
import type { Plugin } from "vitest/config";
import type { FixtureOptions } from "./test-stub.js";

/**
 * Sets the SDKs' variables before any module of a test is imported, and runs one server for all
 * the workers. The options are those of every test's fixture.
 */
export function llmstub(options: FixtureOptions = {}): Plugin {
  return {
    name: "llmstub",
    // A returned config would be merged in after the user's, and these files must come first.
    config(config) {
      config.test ??= {};
      const { test } = config;
      test.globalSetup = [beside("global-setup.js"), test.globalSetup ?? []].flat();
      test.setupFiles = [beside("setup.js"), test.setupFiles ?? []].flat();
      test.sequence = { ...test.sequence, setupFiles: "list" };
      test.provide = { ...test.provide, llmstubOptions: options };
    },
  };
}

function beside(file: string): string {
  return fileURLToPath(new URL(file, import.meta.url));
}
