// Requests to a server's control routes.
//
// The test may have mocked `fetch`, faked the timers or set a proxy. So this uses `node:http` with
// agents of its own, and no timer but the socket's.

import http from "node:http";
import https from "node:https";
import { failure, LlmstubError, withHint } from "./errors.js";

const TIMEOUT_MS = 30_000;

const TRANSPORTS = {
  "http:": { request: http.request, agent: new http.Agent({ keepAlive: true }) },
  "https:": { request: https.request, agent: new https.Agent({ keepAlive: true }) },
};

export type Query = Record<string, string | number | boolean | undefined>;

export interface Sending {
  query?: Query;
  body?: string | Uint8Array;
  /** How long the route itself may wait before it answers. */
  waitMs?: number;
}

interface Answer {
  status: number | undefined;
  text: string;
}

export class Control {
  /** The server's address, without the path of any stub. */
  readonly url: string;
  /** The stub that the given URL named, if it named one. */
  readonly namedStub: string | undefined;
  readonly #transport: (typeof TRANSPORTS)["http:"];
  readonly #headers: Record<string, string> = {};

  constructor(url: string, token?: string) {
    const parsed = checkedUrl(url);
    const path = parsed.pathname.replace(/(\/v1|\/_llmstub)?\/*$/, "");
    const stub = /\/stubs\/([^/]+)$/.exec(path);
    this.url = parsed.origin + path.slice(0, stub?.index);
    this.namedStub = stub?.[1];
    this.#transport = TRANSPORTS[parsed.protocol as keyof typeof TRANSPORTS];
    if (token) {
      if (!/^[!-~]+$/.test(token)) {
        throw new LlmstubError("The token must be printable ASCII with no spaces.");
      }
      this.#headers.authorization = `Bearer ${token}`;
    }
  }

  /** Returns the route's JSON, or throws the error that the server has worded. */
  async send<T>(method: string, path: string, sending: Sending = {}): Promise<T> {
    let answer: Answer;
    try {
      answer = await this.#exchange(method, path, sending);
    } catch (error) {
      const { message, code } = error as NodeJS.ErrnoException;
      const hint = "Is `llmstub serve` running there?";
      throw new LlmstubError(`Cannot reach ${this.url}: ${message || code}.`, hint);
    }
    const json = parseOrNull(answer.text);
    if (json?.ok !== (answer.status === 200)) {
      throw new LlmstubError(`What answers at ${this.url} is not llmstub.`, "Check the URL.");
    }
    if (answer.status === 409) {
      throw failure(withHint(json.error, json.hint));
    }
    if (!json.ok) {
      throw new LlmstubError(json.error, json.hint);
    }
    return json as T;
  }

  /** The name of the stub that answers at the server's root. */
  async ownStub(): Promise<string> {
    return (await this.send<{ own: string }>("GET", "/stubs")).own;
  }

  /** A mark for the present end of that stub's log. */
  async markAtEnd(name: string): Promise<string> {
    return (await this.send<{ mark: string }>("GET", `${stubPath(name)}/mark`)).mark;
  }

  #exchange(method: string, path: string, { query, body, waitMs }: Sending): Promise<Answer> {
    const { request, agent } = this.#transport;
    const url = `${this.url}/_llmstub${path}?${encoded(query)}`;
    const timeout = TIMEOUT_MS + Math.max(waitMs || 0, 0);
    return new Promise((resolve, reject) => {
      const sent = request(url, { method, agent, timeout, headers: this.#headers }, (response) => {
        let text = "";
        response.setEncoding("utf8");
        response.on("data", (chunk) => {
          text += chunk;
        });
        response.on("end", () => resolve({ status: response.statusCode, text }));
        response.on("error", reject);
      });
      sent.on("timeout", () => sent.destroy(new Error("it did not answer in time")));
      sent.on("error", reject);
      sent.end(body);
    });
  }
}

/** The route of a stub. The server is the judge of its name. */
export function stubPath(name: string): string {
  return `/stubs/${encodeURIComponent(name)}`;
}

/** The URL parsed, if it is one of HTTP or HTTPS. */
export function httpUrl(text: string): URL | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url && url.protocol in TRANSPORTS ? url : undefined;
}

function checkedUrl(text: string): URL {
  const url = httpUrl(text);
  if (!url || url.username || url.password) {
    // The text is not quoted, because it may hold a password.
    const hint = "Give it as http://HOST:PORT; a token goes in LLMSTUB_TOKEN.";
    throw new LlmstubError("That is not a server's URL.", hint);
  }
  return url;
}

function encoded(query: Query = {}): string {
  const parameters = new URLSearchParams();
  for (const [key, value] of Object.entries(query)) {
    if (value !== undefined) {
      parameters.set(key, String(value));
    }
  }
  return parameters.toString();
}

function parseOrNull(text: string): { ok: boolean; error: string; hint: string } | null {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
