// Node ignores the proxy variables, so this sends its `fetch`, `http` and `https` through a tunnel.
"use strict";
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const proxy = new URL(process.env.HTTPS_PROXY || "http://127.0.0.1:3128");

/**
 * @param {{host: string, port: number | string, servername?: string}} target
 * @param {boolean} secure
 * @param {(error: Error | null, socket?: net.Socket) => void} done
 */
function tunnel(target, secure, done) {
  const host = target.host.replace(/^\[|\]$/g, "");
  const dial = () => net.connect(Number(proxy.port), proxy.hostname);
  // Libraries that read the variables themselves ask for the proxy.
  if (`${host}:${target.port}` === proxy.host) return process.nextTick(done, null, dial());
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${target.port}`;
  const request = http.request({ createConnection: dial, method: "CONNECT", path, headers: { host: path } });
  request.once("error", done);
  request.once("connect", (response, socket) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      return done(new Error(`the sandbox's proxy answered ${response.statusCode} for ${path}`));
    }
    if (!secure) return done(null, socket);
    const servername = target.servername || (net.isIP(host) ? undefined : host);
    done(null, tls.connect({ ...target, path: undefined, host, servername, socket }));
  });
  request.end();
}

for (const { Agent } of [http, https]) {
  const direct = Agent.prototype.createConnection;
  /** @param {any} options @param {any} done */
  Agent.prototype.createConnection = function (options, done) {
    if (!done || options.socketPath) return direct.call(this, options, done);
    tunnel(options, Agent === https.Agent, done);
  };
}

const plainFetch = globalThis.fetch;
if (plainFetch) {
  /** @type {any} */
  let dispatcher;
  /** @param {any} input @param {any} [options] */
  globalThis.fetch = function fetch(input, options) {
    if (!dispatcher) {
      // Touching `Headers` loads Node's client, which leaves its agent under this symbol.
      void Headers;
      const Agent = /** @type {any} */ (globalThis)[Symbol.for("undici.globalDispatcher.1")].constructor;
      /** @param {any} to @param {any} done */
      const connect = (to, done) => {
        const secure = to.protocol === "https:";
        tunnel({ host: to.hostname, port: to.port || (secure ? 443 : 80) }, secure, done);
      };
      dispatcher = new Agent({ connect });
    }
    return plainFetch(input, { dispatcher, ...options });
  };
}
