// An MCP server that does only what a gateway's minted token says. See docs/credentials.md.
//
//   npm install @modelcontextprotocol/sdk@1 express jose zod
//   GATEWAY_URL=http://127.0.0.1:8750 SERVER_URL=http://127.0.0.1:3000/mcp PORT=3000 node minted-backend.mjs
import { createHash } from "node:crypto";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";
import { createRemoteJWKSet, jwtVerify } from "jose";
import { z } from "zod";

/** @typedef {import("jose").JWTPayload} Claims */

const { GATEWAY_URL, SERVER_URL, PORT } = process.env;
if (!GATEWAY_URL || !SERVER_URL || !PORT) throw new Error("Set GATEWAY_URL, SERVER_URL and PORT.");
const keys = createRemoteJWKSet(new URL("/.well-known/jwks.json", GATEWAY_URL));

/** For each method that acts: the claim, and the parameter that it must equal. */
const NAMED = new Map([
  ["tools/call", ["tool", "name"]],
  ["prompts/get", ["prompt", "name"]],
  ["resources/read", ["resource", "uri"]],
  ["resources/subscribe", ["resource", "uri"]],
]);
const NEEDS_A_PERSON = new Set(["refund"]);

/**
 * Throws unless the token was made for this very request.
 * @param {string} token
 * @param {Buffer} body
 * @returns {Promise<{ claims: Claims, message: object }>}
 */
async function check(token, body) {
  const { payload: claims } = await jwtVerify(token, keys, {
    algorithms: ["EdDSA"],
    typ: "countersign+jwt",
    issuer: GATEWAY_URL,
    audience: SERVER_URL,
    clockTolerance: 30,
  });
  const message = JSON.parse(body.toString());
  if (Array.isArray(message)) throw new Error("batches are not accepted");
  const [claim, parameter] = NAMED.get(message.method) ?? [];
  if (claim && (!claims[claim] || claims[claim] !== message.params?.[parameter])) {
    throw new Error(`the token is not for this ${claim}`);
  }
  if (NEEDS_A_PERSON.has(claims.tool) && !claims.hold) throw new Error("nobody approved this call");
  if (claims.hold && claims.body_sha256 !== createHash("sha256").update(body).digest("base64url")) {
    throw new Error("this is not the call that was approved");
  }
  return { claims, message };
}

/**
 * The user and the tenant come from the token, never from arguments.
 * @param {Claims} claims
 * @returns {McpServer}
 */
function shop({ sub, tenant, approvers }) {
  const server = new McpServer({ name: "shop", version: "1.0.0" });
  server.registerTool("whoami", { description: "Says who is calling." }, () => ({
    content: [{ type: "text", text: `${sub} of ${tenant}` }],
  }));
  server.registerTool(
    "refund",
    { description: "Refunds an order.", inputSchema: { order_id: z.string(), amount_cents: z.number() } },
    ({ order_id, amount_cents }) => ({
      content: [{ type: "text", text: `${approvers} approved ${amount_cents} cents of ${order_id}` }],
    }),
  );
  return server;
}

const app = express();
app.post("/mcp", express.raw({ type: "application/json" }), async (request, response) => {
  const token = request.headers.authorization?.replace(/^Bearer /, "") ?? "";
  const checked = await check(token, request.body).catch((error) => {
    response.status(401).json({ error: error.message });
  });
  if (!checked) return;
  const server = shop(checked.claims);
  const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
  response.on("close", () => server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response, checked.message);
});
app.all("/mcp", (_request, response) => response.sendStatus(405));
app.listen(Number(PORT), "127.0.0.1");
