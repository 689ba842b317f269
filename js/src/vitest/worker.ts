// The one URL of a vitest worker.
//
// Many clients read their variables once in a process, so the URL cannot change between tests.

import { Control, stubPath } from "../control.js";
import { applyVariables, type Variables, variablesFor } from "../variables.js";
import { guardConnections } from "./guard.js";
import { startSharedServer, uniqueName } from "./shared-server.js";

export interface Worker {
  control: Control;
  name: string;
  url: string;
  variables: Variables;
  /** A mark in the server's own log. Calls made between tests are reported from here on. */
  strays: string;
  /** Why connections were refused during the current test. */
  refusals: Set<string>;
}

interface Start {
  /** Whether it is certain that no module of the user's has been imported yet. */
  isFirst: boolean;
  /** The server of the whole run, if the plugin has started one. */
  serverUrl?: string;
}

// vitest can evaluate this module again for each file, so the worker is kept on the process.
const KEY = Symbol.for("llmstub.worker");
const holder = process as { [KEY]?: Promise<Worker> };

export function thisWorker(start: Start): Promise<Worker> {
  holder[KEY] ??= prepare(start);
  return holder[KEY];
}

async function prepare({ isFirst, serverUrl }: Start): Promise<Worker> {
  const control = await controlOf(serverUrl);
  const name = uniqueName();
  const url = control.url + stubPath(name);
  const variables = await variablesFor(control, url);
  const strays = await control.markAtEnd(await control.ownStub());
  const refusals = new Set<string>();
  if (!isFirst) {
    guardConnections(new URL(url), variables, refusals);
  }
  applyVariables(variables, process.env);
  return { control, name, url, variables, strays, refusals };
}

async function controlOf(serverUrl: string | undefined): Promise<Control> {
  if (process.env.LLMSTUB_URL) {
    return new Control(process.env.LLMSTUB_URL, process.env.LLMSTUB_TOKEN);
  }
  // vitest has no hook for the end of a worker, but this server ends with it in any case.
  return new Control(serverUrl ?? (await startSharedServer()).url);
}
