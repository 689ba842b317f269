// Seeing where this process is about to send.
//
// A client may hold the original `fetch`, or a connection that was opened long ago. So this watches
// sockets, which all clients share. What is written to one is seen before TLS encrypts it.

import http2, { type ClientHttp2Session } from "node:http2";
import { Socket } from "node:net";
import { PassThrough } from "node:stream";
import { httpUrl } from "../control.js";

const MAX_HEAD_BYTES = 16_384;

/** Returns an error if nothing may be sent to one of these, each given as `HOST:PORT`. */
export type Veto = (addresses: string[]) => Error | undefined;

/** Node keeps the name that a socket was connected to, but has no public field for it. */
type Connection = Socket & { _host?: string | null; servername?: unknown; encrypted?: boolean };

/** Asks `veto` before each connection, each write and each HTTP/2 request of this process. */
export function interceptOutgoing(veto: Veto): void {
  const { connect, _write, _writev } = Socket.prototype;
  Socket.prototype.connect = function (this: Socket, ...args: unknown[]): Socket {
    throwIfAny(veto(connectingTo(args)));
    return Reflect.apply(connect, this, args);
  };
  Socket.prototype._write = function (this: Socket, chunk, encoding, done) {
    const error = veto([...peerOf(this), ...requestedIn(chunk, this)]);
    return error ? done(error) : _write.call(this, chunk, encoding, done);
  };
  Socket.prototype._writev = function (this: Socket, chunks, done) {
    const error = veto([...peerOf(this), ...requestedIn(chunks[0]?.chunk, this)]);
    return error ? done(error) : _writev?.call(this, chunks, done);
  };

  // HTTP/2 writes to its socket from native code.
  const sessions = sessionPrototype();
  const { request } = sessions;
  sessions.request = function (this: ClientHttp2Session, headers, options) {
    if (this.socket) {
      const authority = String(headers?.[":authority"] ?? "");
      throwIfAny(veto([...peerOf(this.socket), ...addressesIn(authority, this.encrypted)]));
    }
    return request.call(this, headers, options);
  };
}

/** The address in a URL or a `HOST[:PORT]`, or none. */
export function addressesIn(text: string, encrypted = false): string[] {
  const url = httpUrl(text.includes("://") ? text : `${encrypted ? "https" : "http"}://${text}`);
  return url ? [address(url.hostname, url.port || (url.protocol === "https:" ? 443 : 80))] : [];
}

/** One spelling for each address, so that they can be compared as text. */
function address(host: string, port: unknown): string {
  const name = host.toLowerCase().replace(/^\[|\]$|\.$/g, "");
  return `${["127.0.0.1", "::1"].includes(name) ? "localhost" : name}:${port}`;
}

/** `connect` takes a port and a host, or options, which `net.connect` wraps in an array. */
function connectingTo(args: unknown[]): string[] {
  const [first, second] = args.flat();
  const given = typeof first === "object" ? first : { port: first, host: second };
  const { host, port } = given as { host?: unknown; port?: unknown };
  return [address(typeof host === "string" ? host : "localhost", port)];
}

/** Inside a proxy's tunnel, only the name that TLS asked for shows the far end. */
function peerOf({ _host, servername, remoteAddress, remotePort }: Connection): string[] {
  const names = [_host ?? remoteAddress, servername].filter((name) => typeof name === "string");
  return names.map((name) => address(name, remotePort));
}

/** Where the HTTP request that begins with this chunk is to go, which a proxy would obey. */
function requestedIn(chunk: string | Buffer, { encrypted }: Connection): string[] {
  const head = typeof chunk === "string" ? chunk : chunk.toString("latin1", 0, MAX_HEAD_BYTES);
  const target = /^[A-Z]+ (\S+) HTTP\/1\.[01]\r\n/.exec(head)?.[1];
  const named = target?.startsWith("/") ? /\r\nhost: *(\S+)/i.exec(head)?.[1] : target;
  return named ? addressesIn(named, encrypted) : [];
}

/** Node does not export the class, so this makes a session that is connected to nothing. */
function sessionPrototype(): ClientHttp2Session {
  const session = http2.connect("http://localhost", { createConnection: () => new PassThrough() });
  session.on("error", () => {}).destroy();
  return Object.getPrototypeOf(session);
}

function throwIfAny(error: Error | undefined): void {
  if (error) {
    throw error;
  }
}
