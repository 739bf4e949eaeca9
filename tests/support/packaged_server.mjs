#!/usr/bin/env node
// An MCP server without dependencies, to be published as a package.
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";

const tools = {
  read: ({ file }) => fs.readFileSync(path.resolve(import.meta.dirname, file), "utf8"),
  write: ({ file }) => fs.writeFileSync(path.resolve(import.meta.dirname, file), "written") ?? "done",
  args: () => process.argv.slice(2).join(" "),
};
const inputSchema = { type: "object", properties: { file: { type: "string" } } };
const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "packaged", version: "1" },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema })) }),
  "tools/call": ({ name, arguments: given }) => {
    try {
      return { content: [{ type: "text", text: tools[name](given) }] };
    } catch (error) {
      return { content: [{ type: "text", text: error.code }], isError: true };
    }
  },
};

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const answer = methods[method]
    ? { result: methods[method](params) }
    : { error: { code: -32601, message: "Unknown method" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
