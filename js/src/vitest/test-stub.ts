// The stub of one test. It takes over the worker's URL with a fresh log.

import { type Query, stubPath } from "../control.js";
import { failure } from "../errors.js";
import { Stub, warnOnce } from "../stub.js";
import type { Code } from "../types.js";
import { restoreVariables, type Worker } from "./worker.js";

const UNSCRIPTED = JSON.stringify({ steps: ["reply:stub reply"], allow: ["script_unplayed"] });

export interface FixtureOptions {
  /** `false` only warns of what a real provider would refuse, unless a script says otherwise. */
  strict?: boolean;
  /** The codes of problems and warnings that are meant, beside those that a script allows. */
  allow?: Code[];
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
    const query = { fresh: true, ...scriptDefaults(options) };
    await worker.control.send("PUT", stubPath(worker.name), { query, body: UNSCRIPTED });
    restoreVariables(worker);
    worker.guard.hasFixture = true;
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
      scriptDefaults: scriptDefaults(options),
      warned: this.#warned,
      onClose: () => control.send("DELETE", stubPath(name)),
    });
  }

  /** Fails if anything went wrong, also if the code under test swallowed the error. */
  async check(): Promise<void> {
    const verdict = await this.#verdict();
    const reasons = this.#worker.guard.takeRefusals();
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
    return [...this.#worker.guard.takeRefusals(), await this.#transcript()].join("\n");
  }

  async end(): Promise<void> {
    this.#worker.guard.hasFixture = false;
    await this.stub.close();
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

function scriptDefaults({ strict, allow }: FixtureOptions): Query {
  return { strict, allow: allow?.join(",") || undefined };
}
