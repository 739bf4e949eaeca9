// The TypeScript half of tour.py: reads a job on stdin and prints what the client saw.
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

const { library, mode, target, steps, answers } = await json(process.stdin);
const first = library === "typescript1";
const modules = first
  ? ["sdk/types.js", ...["index", "streamableHttp", "sse", "stdio"].map((name) => `sdk/client/${name}.js`)]
  : ["client", "client/stdio"];
const sdk = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const capabilities = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} };
const client = new sdk.Client(
  { name: library, version: "1" },
  { capabilities, versionNegotiation: { mode } },
);
const heard = [];
let seen = {};

for (const [method, schema] of Object.entries({
  "elicitation/create": sdk.ElicitRequestSchema,
  "sampling/createMessage": sdk.CreateMessageRequestSchema,
  "roots/list": sdk.ListRootsRequestSchema,
})) {
  client.setRequestHandler(first ? schema : method, ({ params }) => {
    if (method !== "roots/list") seen.questions.push(params);
    return answers[params?.mode === "url" ? "url" : method];
  });
}
for (const [method, schema] of Object.entries({
  "notifications/message": sdk.LoggingMessageNotificationSchema,
  "notifications/resources/updated": sdk.ResourceUpdatedNotificationSchema,
})) {
  client.setNotificationHandler(first ? schema : method, ({ params }) =>
    heard.push(params.uri ?? params.data),
  );
}

const requestInit = { headers: target.headers };
const Http = target.url?.endsWith("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
const transport = target.url
  ? new Http(new URL(target.url), { requestInit })
  : new sdk.StdioClientTransport(target);
await client.connect(transport);
const modern = !first && client.getNegotiatedProtocolVersion() === "2026-07-28";
if (!modern) await client.setLoggingLevel("debug");

const actions = {
  call(params) {
    const { progress } = seen;
    const options = { onprogress: (each) => progress.push([each.progress, each.total]) };
    const request = modern ? { ...params, _meta: { "io.modelcontextprotocol/logLevel": "debug" } } : params;
    return first ? client.callTool(request, undefined, options) : client.callTool(request, options);
  },
  instructions: () => client.getInstructions(),
  list_tools: () => client.listTools(),
  list_prompts: () => client.listPrompts(),
  list_resources: () => client.listResources(),
  list_resource_templates: () => client.listResourceTemplates(),
  get_prompt: (params) => client.getPrompt(params),
  read_resource: (params) => client.readResource(params),
  complete: (params) => client.complete(params),
  async subscribe({ uri }) {
    await (modern ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
    return true;
  },
  async hear({ pattern }) {
    const matches = () => heard.some((each) => new RegExp(pattern).test(each));
    for (let tries = 0; tries < 400 && !matches(); tries++) await setTimeout(20);
    return matches();
  },
};

const report = {};
for (const [label, [action, params]] of Object.entries(steps)) {
  seen = report[label] = { questions: [], progress: [] };
  try {
    seen.result = await actions[action](params);
  } catch (error) {
    seen.error = error.code ?? String(error);
  }
}
await client.close();
process.stdout.write(JSON.stringify({ modern, report }), () => process.exit());
