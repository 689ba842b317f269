// The one URL of a vitest worker.
//
// Many clients read their variables once in a process, so the URL cannot change between tests.

import { Control, stubPath } from "../control.js";
import { applyVariables, redirectionTo, type Variables } from "../variables.js";
import { Guard } from "./guard.js";
import { startSharedServer, uniqueName } from "./shared-server.js";

export interface Worker {
  control: Control;
  name: string;
  url: string;
  variables: Variables;
  /** A mark in the server's own log. The calls that no stub took are reported from here on. */
  strays: string;
  hasPlugin: boolean;
  guard: Guard;
  /** The tests that are running, by their ids. */
  attempts: Map<string, Attempt>;
}

/** One run of a test. A retry is another. */
export interface Attempt {
  /** The mark in the server's own log at which it began. */
  strays: string;
  refusals: Set<string>;
  hasFixture: boolean;
}

interface Start {
  /** With the plugin, it is certain that no module of the user's has been imported yet. */
  hasPlugin: boolean;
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

/** Something may have changed the variables since, such as an app that loads its `.env`. */
export function restoreVariables(worker: Worker): void {
  worker.guard.noteVariables();
  applyVariables(worker.variables, process.env);
}

async function prepare({ hasPlugin, serverUrl }: Start): Promise<Worker> {
  const control = await controlOf(serverUrl);
  const name = uniqueName();
  const url = control.url + stubPath(name);
  const redirection = await redirectionTo(control, url);
  const { variables } = redirection;
  const strays = await control.markAtEnd(await control.ownStub());
  const guard = new Guard(url, redirection, hasPlugin);
  applyVariables(variables, process.env);
  return { control, name, url, variables, strays, hasPlugin, guard, attempts: new Map() };
}

async function controlOf(serverUrl: string | undefined): Promise<Control> {
  if (process.env.LLMSTUB_URL) {
    return new Control(process.env.LLMSTUB_URL, process.env.LLMSTUB_TOKEN);
  }
  // vitest has no hook for the end of a worker, but this server ends with it in any case.
  return new Control(serverUrl ?? (await startSharedServer()).url);
}
