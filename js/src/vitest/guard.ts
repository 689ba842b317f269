// Without the plugin, a module that was imported before `llmstub/vitest` may have made its client
// from the earlier variables. That client would call a real provider, or some other stub.
//
// It may hold the original `fetch` too, so the guard is on sockets.

import { Socket } from "node:net";
import { TLSSocket } from "node:tls";
import { httpUrl } from "../control.js";
import { LlmstubError } from "../errors.js";
import type { Variables } from "../variables.js";

const PROXIES = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const HINT =
  'A client that is made before "llmstub/vitest" is imported does not call the stub. Add ' +
  '`plugins: [llmstub()]`, from "llmstub/vitest/plugin", to the vitest config, or to each of ' +
  "its projects. That sets the variables before any import, and lifts this guard.";

/**
 * Refuses what such a client would connect to: any server with TLS, a proxy, and wherever the
 * variables have pointed so far. Each refusal is also added to `refusals`, as it may be swallowed.
 */
export function guardConnections(stub: URL, variables: Variables, refusals: Set<string>): void {
  const own = addressOf(stub);
  const earlier = new Set<string>();
  for (const name of [...Object.keys(variables), ...PROXIES]) {
    const url = httpUrl(process.env[name] ?? "");
    if (url && addressOf(url) === own) {
      // A socket does not show which of a server's stubs it is for.
      throw new LlmstubError(`${name} already points at another stub on the sidecar.`, HINT);
    }
    if (url) {
      earlier.add(addressOf(url));
    }
  }

  const connect = Socket.prototype.connect;
  Socket.prototype.connect = function (this: Socket, ...args: unknown[]): Socket {
    const address = addressIn(args);
    if (address !== own && (this instanceof TLSSocket || earlier.has(address))) {
      const error = new LlmstubError(`llmstub refused a connection to ${address}.`, HINT);
      refusals.add(error.message);
      throw error;
    }
    return Reflect.apply(connect, this, args);
  };
}

function addressOf(url: URL): string {
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const defaultPort = url.protocol === "https:" ? 443 : 80;
  return `${host}:${url.port || defaultPort}`;
}

/** HTTP clients give their target as options, which `net.connect` wraps in an array. */
function addressIn(args: unknown[]): string {
  const options = args.flat()[0] as { host?: string; port?: number | string } | undefined;
  return `${options?.host ?? "localhost"}:${options?.port}`;
}
