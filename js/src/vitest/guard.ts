// Keeps a client that misses the stub from sending prompts and real keys elsewhere.

import { LlmstubError } from "../errors.js";
import type { Redirection, Variables } from "../variables.js";
import { addressesIn, interceptOutgoing } from "./outgoing.js";

const GIVE_THE_URL =
  "Give that client the fixture's baseUrl, or turn it off if it is a tracer. " +
  "A test that is meant to go there must not ask for the fixture.";
const ADD_THE_PLUGIN =
  'Add `plugins: [llmstub()]`, from "llmstub/vitest/plugin", to the vitest config: it sets the ' +
  "variables before any client is made, and lifts this guard from tests that lack the fixture.";

export class Guard {
  /** Whether the running test has the fixture. */
  hasFixture = false;
  /** The message of each refusal that has not been reported. Its error may be swallowed. */
  readonly #refusals: string[] = [];
  readonly #server: string[];
  readonly #variables: Variables;
  readonly #hosts: RegExp[];
  readonly #hasPlugin: boolean;
  /** The variable that each earlier address was found in. */
  readonly #earlier = new Map<string, string>();

  constructor(serverUrl: string, { variables, hosts }: Redirection, hasPlugin: boolean) {
    this.#server = addressesIn(serverUrl);
    this.#variables = variables;
    this.#hosts = hosts.map(anyPortOf);
    this.#hasPlugin = hasPlugin;
    this.noteVariables();
    const onSidecar = this.#server.map((address) => this.#earlier.get(address)).find(Boolean);
    if (onSidecar && !hasPlugin) {
      // The sidecar must stay reachable, so an early client would get the wrong stub's answers.
      const message = `${onSidecar} already points at another stub on the sidecar.`;
      throw new LlmstubError(message, ADD_THE_PLUGIN);
    }
    interceptOutgoing((addresses) => this.#veto(addresses));
  }

  /** Remembers where the variables point. Call it before they are overwritten. */
  noteVariables(): void {
    for (const [name, ours] of Object.entries(this.#variables)) {
      const theirs = process.env[name] ?? "";
      // A key could pass for a host, so only a variable that is known to take an address may lack
      // the scheme, as OLLAMA_HOST does.
      if (theirs.includes("://") || ours?.includes("://")) {
        for (const address of addressesIn(theirs)) {
          this.#earlier.set(address, name);
        }
      }
    }
  }

  /** A client that retries is refused many times, and that is told once. */
  takeRefusals(): string[] {
    return [...new Set(this.#refusals.splice(0))];
  }

  #veto(addresses: string[]): Error | undefined {
    // Without the plugin, any test may be using a client that was made from the earlier variables.
    if (this.#hasPlugin && !this.hasFixture) {
      return undefined;
    }
    const address = addresses.find((one) => this.#isForbidden(one));
    if (!address) {
      return undefined;
    }
    const variable = this.#earlier.get(address);
    const what = variable ? `where ${variable} pointed before` : "a model provider or tracer";
    const hint = this.#hasPlugin ? GIVE_THE_URL : ADD_THE_PLUGIN;
    const error = new LlmstubError(`llmstub refused to send to ${address}, ${what}.`, hint);
    this.#refusals.push(error.message);
    return error;
  }

  #isForbidden(address: string): boolean {
    if (this.#server.includes(address)) {
      return false;
    }
    return this.#earlier.has(address) || this.#hosts.some((host) => host.test(address));
  }
}

function anyPortOf(pattern: string): RegExp {
  const host = pattern.replace(/[^\w*-]/g, "\\$&").replaceAll("*", ".*");
  return new RegExp(`^${host}:\\w+$`);
}
