// The stub of one test. It takes over the worker's URL with a fresh log.

import { type Query, stubPath } from "../control.js";
import { failure } from "../errors.js";
import { Stub, warnOnce } from "../stub.js";
import { applyVariables } from "../variables.js";
import type { Worker } from "./worker.js";

const UNSCRIPTED = JSON.stringify({ steps: ["reply:stub reply"], allow: ["script_unplayed"] });

export interface FixtureOptions {
  /** Refuse what a real provider would refuse, unless a script says otherwise. */
  strict?: boolean;
  /** Fail a test that loads a script and leaves steps of it unplayed. */
  allPlayed?: boolean;
  /** Fail a test on what would otherwise be a warning. */
  failOnWarning?: boolean;
}

interface Verdict {
  failure: string | null;
  warnings: string[];
  strays: string;
}

/** @internal */
export class TestStub {
  readonly stub: Stub;
  readonly #worker: Worker;
  readonly #options: FixtureOptions;
  readonly #warned = new Set<string>();

  static async begin(worker: Worker, options: FixtureOptions): Promise<TestStub> {
    const query = { fresh: true, strict: options.strict };
    await worker.control.send("PUT", stubPath(worker.name), { query, body: UNSCRIPTED });
    // Something may have changed them since, such as an app that loads its `.env`.
    applyVariables(worker.variables, process.env);
    worker.refusals.clear();
    return new TestStub(worker, options);
  }

  private constructor(worker: Worker, options: FixtureOptions) {
    const { control, name, url, variables } = worker;
    this.#worker = worker;
    this.#options = options;
    this.stub = new Stub({
      control,
      name,
      url,
      variables,
      strict: options.strict,
      warned: this.#warned,
      onClose: () => control.send("DELETE", stubPath(name)),
    });
  }

  /** Fails if anything went wrong, also if the code under test swallowed the error. */
  async check(): Promise<void> {
    const verdict = await this.#verdict();
    const reasons = [...this.#worker.refusals];
    if (verdict.failure) {
      reasons.push(verdict.failure);
    } else if (this.#options.failOnWarning) {
      reasons.push(...verdict.warnings);
    }
    if (reasons.length > 0) {
      throw failure(`${reasons.join("\n")}\n\n${await this.#transcript()}`);
    }
    warnOnce(verdict.warnings, this.#warned);
  }

  /** What the stub saw, for a test that has failed by itself. */
  async explain(): Promise<string> {
    await this.#verdict(); // This keeps the test's stray calls from the next test.
    return [...this.#worker.refusals, await this.#transcript()].join("\n");
  }

  async #verdict(): Promise<Verdict> {
    const { url, strays } = this.#worker;
    const query = { url, strays, all_played: this.#options.allPlayed };
    const verdict = await this.#get<Verdict>("/verdict", query);
    this.#worker.strays = verdict.strays;
    return verdict;
  }

  async #transcript(): Promise<string> {
    const query = { url: this.#worker.url };
    return (await this.#get<{ transcript: string }>("/transcript", query)).transcript;
  }

  /** This does not go through the stub, which the test may have closed. */
  #get<T>(route: string, query: Query): Promise<T> {
    return this.#worker.control.send<T>("GET", stubPath(this.#worker.name) + route, { query });
  }
}
