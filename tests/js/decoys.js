// Stand-ins on the loopback for providers, another service and a proxy, and clients that keep their
// connections. The servers run in vitest's main process, and note each request in `received`.

import dns from "node:dns";
import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";
import { ProxyAgent, request } from "undici";

export default async function serve() {
  const note = (line) => appendFileSync("received", `${line}\n`);
  const answer = (request, response) => {
    note(request.url.split("/").at(-1));
    response.end("decoy");
  };
  const keys = { key: readFileSync("key.pem"), cert: readFileSync("cert.pem"), allowHTTP1: true };
  const servers = {
    gateway: http.createServer(answer),
    plain: http.createServer(answer),
    secure: http2.createSecureServer(keys, answer),
    proxy: http.createServer(answer).on("connect", (request, client) => {
      const server = net.connect(request.url.split(":").at(-1), "127.0.0.1");
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      client.on("error", () => {}).pipe(server.on("error", () => {})).pipe(client);
    }),
    raw: net.createServer((client) => {
      client.on("error", () => {}).on("data", note).pipe(client);
    }),
  };
  for (const [name, server] of Object.entries(servers)) {
    server.keepAliveTimeout = 120_000;
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    server.on("connection", (socket) => socket.unref());
    process.env[`${name.toUpperCase()}_PORT`] = server.address().port;
  }
  process.env.ANTHROPIC_BASE_URL = `http://localhost:${process.env.GATEWAY_PORT}`;
  process.env.HTTPS_PROXY = `http://127.0.0.1:${process.env.PROXY_PORT}`;
}

/** Each way sends a word to that host. Every name is the loopback from here on. */
export function waysTo(host) {
  dns.lookup = (_, options, done) =>
    options.all ? done(null, [{ address: "127.0.0.1", family: 4 }]) : done(null, "127.0.0.1", 4);
  const { PLAIN_PORT, SECURE_PORT, PROXY_PORT, RAW_PORT, HTTPS_PROXY } = process.env;
  const [plain, secure] = [`http://${host}:${PLAIN_PORT}`, `https://${host}:${SECURE_PORT}`];
  const agent = new https.Agent({ keepAlive: true });
  const dispatcher = new ProxyAgent({ uri: HTTPS_PROXY, connections: 1 });
  const read = async (sent) => text((await once(sent, "response"))[0]);
  let session;
  let socket;
  return {
    fetch: async (word) => (await fetch(`${secure}/${word}`)).text(),
    agent: (word) => read(https.get(`${secure}/${word}`, { agent })),
    tunnel: async (word) => (await request(`${secure}/${word}`, { dispatcher })).body.text(),
    plainTunnel: async (word) => (await request(`${plain}/${word}`, { dispatcher })).body.text(),
    proxy: (word) => read(http.get({ host: "127.0.0.1", port: PROXY_PORT, path: `${plain}/${word}` })),
    http2: async (word) => {
      session ??= http2.connect(secure);
      return text(session.request({ ":path": `/${word}` }));
    },
    raw: async (word) => {
      socket ??= new net.Socket().connect(RAW_PORT, host);
      socket.write(word);
      await once(socket, "data");
    },
  };
}
