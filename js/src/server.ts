// Running `llmstub serve` as a child that cannot outlive this process.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { LlmstubError } from "./errors.js";

const HOW_TO_INSTALL =
  "llmstub is a Python program, and is not on PyPI. Install it with `pip install PATH_TO_CLONE` " +
  "or `pip install git+URL_OF_REPOSITORY`. Then put it on PATH or name it in LLMSTUB_BIN.";

export interface Server {
  url: string;
  /** Resolves once the process has ended and removed its temporary folder. */
  stop(): Promise<void>;
}

/** Starts a server on a free port. Without a `--dir` among the flags, it leaves no logs. */
export async function startServer(...flags: string[]): Promise<Server> {
  const program = process.env.LLMSTUB_BIN || "llmstub";
  const words = ["serve", "--attached", "--quiet", "--port=0", "--step=reply:stub reply", ...flags];
  // In a process group of its own, it survives a kill of ours for long enough to clean up.
  const child = spawn(program, words, { env: serverEnv(), detached: true, windowsHide: true });
  const ended = new Promise((resolve) => child.once("close", resolve));
  const url = await announcedUrl(program, child);

  // A stub that is never closed must not keep this process alive.
  const handles = [child, child.stdin as Socket, child.stdout as Socket, child.stderr as Socket];
  for (const handle of handles) {
    handle.unref();
  }
  async function stop(): Promise<void> {
    for (const handle of handles) {
      handle.ref();
    }
    child.stdin.destroy();
    await ended;
  }
  return { url, stop };
}

/** `serve` reads its flags from variables too, and ours are meant for some other server. */
function serverEnv(): NodeJS.ProcessEnv {
  const entries = Object.entries(process.env);
  return Object.fromEntries(entries.filter(([name]) => !name.startsWith("LLMSTUB_")));
}

/** `serve` prints one line of JSON, which has either its URL or why it cannot serve. */
function announcedUrl(program: string, child: ChildProcessWithoutNullStreams): Promise<string> {
  return new Promise((resolve, reject) => {
    let printed = "";
    let complaints = "";
    child.on("error", (error: NodeJS.ErrnoException) => {
      reject(new LlmstubError(`Cannot run ${program}: ${error.code}.`, HOW_TO_INSTALL));
    });
    child.on("close", () => {
      const message = `${program} ended before it listened.`;
      reject(new LlmstubError(message, complaints.trim() || HOW_TO_INSTALL));
    });
    child.stderr.setEncoding("utf8").on("data", (chunk) => {
      complaints += chunk;
    });
    child.stdout.setEncoding("utf8").on("data", (chunk) => {
      printed += chunk;
      // A wrapper around the program may print lines of its own.
      const announcement = /^\{"ok": ?true.*\}\r?\n/m.exec(printed);
      if (announcement) {
        resolve(JSON.parse(announcement[0]).url);
      }
    });
  });
}
