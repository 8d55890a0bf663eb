// node mcp.js URL MODE QUESTION [forms] [tasks] [cancel]: one call by the official client. Prints its result.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import {
  createApplicationInputHandler,
  createTaskSessionFromClient,
  resultFromTaskOutcome,
} from "@modelcontextprotocol/ext-tasks/client";

const [url, mode, input, ...flags] = process.argv.slice(2);
const info = { name: "test", version: "1" };
const headers = { Authorization: "Bearer token" };
const capabilities = flags.includes("forms") ? { elicitation: { form: {} } } : {};
const seen = { forms: 0, progress: 0, methods: [] };

function approve() {
  seen.forms += 1;
  return { action: "accept", content: { approve: true } };
}

const client = new Client(info, { capabilities, versionNegotiation: { mode } });
if (capabilities.elicitation) client.setRequestHandler("elicitation/create", approve);
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
await client.listTools();
seen.version = client.getNegotiatedProtocolVersion();

/** The extension's package leaves the sending of its requests to its host. */
async function rawDispatch({ method, params }) {
  const routing = { "Mcp-Method": method, "Mcp-Name": params.name ?? params.taskId };
  const reply = await fetch(url, {
    method: "POST",
    headers: { ...headers, ...routing, "MCP-Protocol-Version": seen.version, "Content-Type": "application/json" },
    body: JSON.stringify({ jsonrpc: "2.0", id: seen.methods.push(method), method, params }),
  });
  const { result, error } = await reply.json();
  return error ? { kind: "error", error } : { kind: "result", result };
}

async function asTask() {
  const session = createTaskSessionFromClient(client, {
    endpointId: url,
    rawDispatch,
    v2RequestFraming: { protocolVersion: seen.version, clientInfo: info, clientCapabilities: capabilities },
    onInputRequest: createApplicationInputHandler({ elicitation: approve }),
  });
  const { outcome } = await (await session.callTool("supervisor", { input })).settle();
  await session.close();
  return resultFromTaskOutcome(outcome);
}

async function asCall() {
  const cancelling = new AbortController();
  const onprogress = () => {
    seen.progress += 1;
    if (flags.includes("cancel")) cancelling.abort();
  };
  const options = { onprogress, signal: cancelling.signal };
  let result = await client.callTool({ name: "supervisor", arguments: { input } }, options);
  while (result.structuredContent.state === "running") {
    result = await client.callTool({ name: "longtask_wait", arguments: { id: result.structuredContent.id } }, options);
  }
  return result;
}

if (flags.includes("cancel")) {
  // An older client's notice is still on its way when the call rejects, so the test says when to leave.
  await asCall().catch(() => {});
  for await (const _ of process.stdin);
} else {
  seen.result = await (flags.includes("tasks") ? asTask() : asCall());
}
await client.close();
console.log(JSON.stringify(seen));
