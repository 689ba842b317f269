// A server for the stubs of many tests.

import { randomBytes } from "node:crypto";
import { Control, stubPath } from "../control.js";
import { type Server, startServer } from "../server.js";

/** No other worker or run has this name, also on a sidecar or in a folder that they share. */
export function uniqueName(): string {
  return `vitest-${randomBytes(8).toString("hex")}`;
}

export async function startSharedServer(): Promise<Server> {
  const name = uniqueName();
  const flags = [`--name=${name}`];
  if (process.env.LLMSTUB_DIR) {
    flags.push(`--dir=${process.env.LLMSTUB_DIR}`);
  }
  const server = await startServer(...flags);
  // A call that lacks the prefix of its test's stub must not get an answer.
  const body = '{"then": "fail"}';
  await new Control(server.url).send("PUT", stubPath(name), { body });
  return server;
}
