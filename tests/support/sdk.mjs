// The TypeScript half of sdk.py: reads a job on stdin and prints what the client saw.
import { json } from "node:stream/consumers";

const libraries = {
  typescript2: () => import("@modelcontextprotocol/client"),
  typescript1: async () => ({
    ...(await import("@modelcontextprotocol/sdk/client/index.js")),
    ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
  }),
};

const { library, mode, url, token, calls } = await json(process.stdin);
const { Client, StreamableHTTPClientTransport } = await libraries[library]();
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
const client = new Client({ name: library, version: "1" }, { versionNegotiation: { mode } });

await client.connect(transport);
const { tools } = await client.listTools();
const results = [];
for (const [name, args] of calls) {
  results.push(await client.callTool({ name, arguments: args }));
}
const version = transport.protocolVersion;
console.log(JSON.stringify({ version, tools: tools.map((tool) => tool.name), results }));
await client.close();
