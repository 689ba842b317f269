// The plugin has vitest run this once, in its main process.

import type { TestProject } from "vitest/node";
import { startSharedServer } from "./shared-server.js";
import type { FixtureOptions } from "./test-stub.js";

declare module "vitest" {
  interface ProvidedContext {
    llmstubServer?: string;
    llmstubOptions?: FixtureOptions;
  }
}

export default async function setup(project: TestProject) {
  if (process.env.LLMSTUB_URL || project.config.env?.LLMSTUB_URL) {
    return undefined;
  }
  const server = await startSharedServer();
  project.provide("llmstubServer", server.url);
  return server.stop;
}
