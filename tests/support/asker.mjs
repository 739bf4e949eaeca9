// An official client makes one call that is held. Prints how it was told and the link, then the result.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";

const { mode, way, url, token, call } = JSON.parse(process.argv[2]);
const say = (value) => console.log(JSON.stringify(value));
const decision = (result) => result._meta?.["countersign/decision"];

const tasks = new TasksClientExtension();
const options = {
  task: { extensions: [tasks] },
  elicitation: { capabilities: { elicitation: { url: {} } } },
}[way];
const client = new Client({ name: "asker", version: "1" }, { ...options, versionNegotiation: { mode } });
if (way === "elicitation") {
  client.setRequestHandler("elicitation/create", ({ params }) => {
    say({ way: "elicitation", url: params.url });
    return { action: "accept" };
  });
}
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

if (way === "task") {
  const { kind, task } = await tasks.callTool(call);
  say({ way: kind, url: task.statusMessage.match(/http\S+/)[0] });
  say((await tasks.waitFor(task.taskId, { pollIntervalMs: 100 })).result);
} else {
  let result = await client.callTool(call);
  if (decision(result)?.outcome === "pending") {
    say({ way: "result", url: decision(result).url });
    result = await client.callTool(call);
  }
  say(result);
}
await client.close();
