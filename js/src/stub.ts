/// <reference lib="esnext.disposable" preserve="true" />

import { readFile } from "node:fs/promises";
import { Control, type Query, type Sending, stubPath } from "./control.js";
import { failure, LlmstubError } from "./errors.js";
import type { Script } from "./schema.js";
import { startServer } from "./server.js";
import type {
  CheckOptions,
  ConnectOptions,
  Effect,
  GivenStep,
  LoadOptions,
  Match,
  Request,
  WaitOptions,
} from "./types.js";
import { applyVariables, redirectionTo, type Variables } from "./variables.js";

const WAIT_MS = 4000;

/** @internal */
export interface Attachment {
  control: Control;
  name: string;
  url: string;
  variables: Variables;
  /** Where in the log this stub's calls begin. Without it, all count. */
  mark?: string;
  /** The options that the server adds to each script that is loaded. */
  scriptDefaults?: Query;
  /** The warnings that have been printed. */
  warned?: Set<string>;
  onClose?: () => Promise<unknown>;
}

/** A stub as a test sees it. It sets no variable, and checks nothing by itself. */
export class Stub {
  readonly name: string;
  /** The address without `/v1`. */
  readonly url: string;
  /** The address with `/v1`. */
  readonly baseUrl: string;
  readonly #attachment: Attachment;
  readonly #warned: Set<string>;
  #closing: Promise<unknown> | undefined;

  /** @internal */
  constructor(attachment: Attachment) {
    this.name = attachment.name;
    this.url = attachment.url;
    this.baseUrl = `${attachment.url}/v1`;
    this.#attachment = attachment;
    this.#warned = attachment.warned ?? new Set();
  }

  /** Run a server that plays these steps, until `close` or the end of this process. */
  static async start(...steps: GivenStep[]): Promise<Stub> {
    const { url, stop } = await startServer();
    try {
      const control = new Control(url);
      const { variables } = await redirectionTo(control, url);
      const stub = new Stub({ control, name: "default", url, variables, onClose: stop });
      if (steps.length > 0) {
        await stub.load(...steps);
      }
      return stub;
    } catch (error) {
      await stop();
      throw error;
    }
  }

  /** Drive a stub on a running server, and see its calls from now on. */
  static async connect(url: string, options: ConnectOptions = {}): Promise<Stub> {
    const control = new Control(url, options.token || process.env.LLMSTUB_TOKEN);
    const own = await control.ownStub();
    const name = options.name ?? control.namedStub ?? own;
    const mark = await control.markAtEnd(name);
    const stubUrl = name === own ? control.url : control.url + stubPath(name);
    const { variables } = await redirectionTo(control, stubUrl);
    return new Stub({ control, name, url: stubUrl, variables, mark });
  }

  /** This process's environment with the SDKs pointed at the stub, for an agent's process. */
  get env(): Record<string, string> {
    const env = { ...process.env };
    applyVariables(this.#attachment.variables, env);
    return env as Record<string, string>;
  }

  /** Swap the script for these steps. */
  async load(...steps: GivenStep[]): Promise<void> {
    if (steps.length === 0) {
      throw new LlmstubError("load needs steps.");
    }
    await this.loadScript(steps);
  }

  /** Swap the script for a whole one with its rules and options, or for that in a file. */
  async loadScript(script: Script | string | URL, options: LoadOptions = {}): Promise<void> {
    const isFile = typeof script === "string" || script instanceof URL;
    const body = isFile ? await readFile(script) : asJson(script);
    const query = { keep_position: options.keepPosition, ...this.#attachment.scriptDefaults };
    await this.#send("PUT", "", { query, body });
  }

  /** Every request so far, also those that are still hanging. It fails if the log has lost any. */
  async requests(): Promise<Request[]> {
    return (await this.#read<{ calls: Request[] }>("/calls")).calls;
  }

  /** What tools have reported to `LLMSTUB_EFFECTS_URL`. Those with one key count once. */
  async effects(): Promise<Effect[]> {
    return (await this.#read<{ effects: Effect[] }>("/effects")).effects;
  }

  /** The `count`-th request that matches, once it has come. */
  waitFor(match: Match = {}, options: WaitOptions = {}): Promise<Request> {
    return this.#wait(match, options, false);
  }

  /** Like `waitFor`, among the calls whose client left while they were waiting. */
  waitForHangup(match: Match = {}, options: WaitOptions = {}): Promise<Request> {
    return this.#wait(match, options, true);
  }

  /** Free the calls held at a gate, waiting for one if need be. Returns how many. */
  async release(gate = "default", { timeoutMs = WAIT_MS } = {}): Promise<number> {
    const sending = { query: { gate, timeout: timeoutMs / 1000 }, waitMs: timeoutMs };
    return (await this.#send<{ released: number }>("POST", "/release", sending)).released;
  }

  /** Fail on a problem, on no call, and if asked on steps never reached. Warnings are printed. */
  async check(options: CheckOptions = {}): Promise<void> {
    type Answer = { check: { error?: string }; warnings: string[] };
    const { check, warnings } = await this.#read<Answer>("/check", {
      all_played: options.allPlayed,
      allow_empty: options.allowEmpty,
      fail_on_warning: options.failOnWarning,
    });
    if (check.error) {
      throw failure(check.error);
    }
    warnOnce(warnings, this.#warned);
  }

  /** The calls in the stub's log, as a failing test shows them. */
  async transcript(): Promise<string> {
    const query = { url: this.url };
    return (await this.#send<{ transcript: string }>("GET", "/transcript", { query })).transcript;
  }

  /** Stop the server that `start` ran. One that `connect` reached is left as it is. */
  async close(): Promise<void> {
    this.#closing ??= this.#attachment.onClose?.() ?? Promise.resolve();
    await this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #wait(match: Match, options: WaitOptions, hungUp: boolean): Promise<Request> {
    const { count, since, timeoutMs = WAIT_MS } = options;
    const { mark, url } = this.#attachment;
    const query = { mark, url, count, since, timeout: timeoutMs / 1000, hung_up: hungUp };
    const sending = { query, body: asJson(match), waitMs: timeoutMs };
    return (await this.#send<{ call: Request }>("POST", "/wait", sending)).call;
  }

  #read<T>(route: string, query: Query = {}): Promise<T> {
    return this.#send<T>("GET", route, { query: { mark: this.#attachment.mark, ...query } });
  }

  #send<T>(method: string, route: string, sending: Sending): Promise<T> {
    // A test that timed out runs on, and must not touch the stub that has taken over its URL.
    if (this.#closing) {
      throw new LlmstubError(`The stub at ${this.url} has been closed.`);
    }
    return this.#attachment.control.send<T>(method, stubPath(this.name) + route, sending);
  }
}

/** @internal */
export function warnOnce(warnings: string[], warned: Set<string>): void {
  for (const warning of warnings) {
    if (!warned.has(warning)) {
      warned.add(warning);
      console.warn(`llmstub: ${warning}`);
    }
  }
}

/** JSON has no form for some values, and would quietly send `null` or `{}` in their place. */
function asJson(value: unknown): string {
  return JSON.stringify(value, (key, inner) => {
    if (inner instanceof RegExp) {
      throw new LlmstubError(`${key} is a RegExp.`, "Give `regex` as text, in Python's syntax.");
    }
    if (typeof inner === "function" || (typeof inner === "number" && !Number.isFinite(inner))) {
      throw new LlmstubError(`The value of ${key} cannot be sent as JSON.`);
    }
    return inner;
  });
}
