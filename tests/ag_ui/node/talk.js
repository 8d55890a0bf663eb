// node talk.js direct|copilotkit URL STEPS. Runs each step on one thread, and prints what the client made of it.
import { createServer } from "node:http";
import { once } from "node:events";
import { HttpAgent } from "@ag-ui/client";

const [way, url, steps] = process.argv.slice(2);
const headers = { Authorization: "Bearer ann" };
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

async function startRuntime() {
  const { CopilotRuntime } = await import("@copilotkit/runtime/v2");
  const { createCopilotNodeListener } = await import("@copilotkit/runtime/v2/node");
  const runtime = new CopilotRuntime({ agents: { default: new HttpAgent({ url }) } });
  const server = createServer(createCopilotNodeListener({ runtime, basePath: "/copilot" })).listen(0, "127.0.0.1");
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}/copilot/agent/default`;
}

const runtime = way === "copilotkit" && (await startRuntime());
const page = (kept) => new HttpAgent({ url: runtime ? `${runtime}/run` : url, headers, ...kept });
let agent = page();
const runs = [];

for (const { say, toolResult, payload, onText, ...parameters } of JSON.parse(steps)) {
  const id = crypto.randomUUID();
  const before = runs.at(-1)?.last;
  if (say) agent.addMessage({ id, role: "user", content: say });
  if (toolResult) {
    agent.addMessage({ id, role: "tool", content: toolResult, toolCallId: before.outcome.pendingToolCallIds[0] });
  }
  if (payload) {
    parameters.resume = agent.pendingInterrupts.map((each) => ({ interruptId: each.id, status: "resolved", payload }));
  }
  const kept = { threadId: agent.threadId, initialMessages: structuredClone(agent.messages) };
  let events = [];
  let act = onText;
  const onEvent = async ({ event }) => {
    events.push(event);
    if (event.type !== "TEXT_MESSAGE_CONTENT" || !act) return;
    const turn = events.find((each) => each.name === "longtask.turn").value.response_id;
    const post = (to) => fetch(to, { method: "POST", headers });
    const acts = {
      cancel: () => post(new URL(`/v1/responses/${turn}/cancel`, url)),
      stop: () => (runtime ? post(`${runtime}/stop/${agent.threadId}`) : agent.abortRun()),
      reload: () => agent.abortRun(),
    };
    act = null;
    await acts[onText]();
  };
  await agent.runAgent({ runId: id, ...parameters }, { onEvent });
  if (onText === "reload") {
    agent = page({ ...kept, ...(runtime && { url: `${runtime}/connect` }) });
    events = [];
    await agent.runAgent({ runId: id, ...parameters }, { onEvent });
  }
  runs.push({ last: events.at(-1), types: events.map((each) => each.type), messages: structuredClone(agent.messages) });
}
process.stdout.write(`\n${JSON.stringify({ runs, warnings })}`, () => process.exit());
