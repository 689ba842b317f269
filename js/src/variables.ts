// The variables that send an agent's SDKs to a stub. The server knows which they are.

import type { Control } from "./control.js";

/** Null stands for a variable to remove. */
export type Variables = Record<string, string | null>;

export interface Redirection {
  variables: Variables;
  /** The hosts of model providers and tracers. A `*` stands for any text. */
  hosts: string[];
}

export async function redirectionTo(control: Control, url: string): Promise<Redirection> {
  const query = { url };
  const { variables, hosts } = await control.send<Redirection>("GET", "/variables", { query });
  return { variables: { ...variables, ...proxyBypass(new URL(url).hostname) }, hosts };
}

/** Clients differ in which spelling they read, so each gets the hosts of both. */
function proxyBypass(host: string): Variables {
  const { no_proxy = "", NO_PROXY = "" } = process.env;
  const hosts = new Set(`${no_proxy},${NO_PROXY},${host}`.split(",").filter(Boolean));
  const listed = hosts.has("*") ? "*" : [...hosts].join(",");
  return { NO_PROXY: listed, no_proxy: listed };
}

export function applyVariables(variables: Variables, env: NodeJS.ProcessEnv): void {
  for (const [name, value] of Object.entries(variables)) {
    if (value === null) {
      delete env[name];
    } else {
      env[name] = value;
    }
  }
}
