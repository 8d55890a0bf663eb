// node read.js LIBRARY WAY URL ENDPOINT EXTRA_JSON: reads one turn, and prints {text, error}.
const [library, way, url, model, extraJson] = process.argv.slice(2);
const baseURL = `${url}/serving-endpoints`;
const extra = JSON.parse(extraJson);
const seen = { text: "", error: null };

async function withOpenAI() {
  const { default: OpenAI } = await import(library);
  const client = new OpenAI({ baseURL, apiKey: "token" });
  const body = { model, input: "Why?", ...extra };
  if (way === "whole") {
    seen.text = (await client.responses.create(body)).output_text;
    return;
  }
  if (way === "impatient") {
    await client.responses.create(body, { timeout: 700 });
    return;
  }
  const stream = await {
    raw: () => client.responses.create({ ...body, stream: true }),
    helper: () => client.responses.stream(body),
    resumed: async () => {
      const { id } = await client.responses.create({ ...body, background: true });
      return client.responses.stream({ response_id: id, starting_after: 2 });
    },
  }[way]();
  for await (const event of stream) {
    if (event.type === "response.output_text.delta") seen.text += event.delta;
  }
  if (way !== "raw") await stream.finalResponse();
}

async function withChat() {
  const { default: OpenAI } = await import(library);
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "token" });
  const body = { model, messages: [{ role: "user", content: "Why?" }], ...extra };
  if (way === "chat-whole") {
    seen.text = (await client.chat.completions.create(body)).choices[0].message.content;
    return;
  }
  const stream = client.chat.completions.stream(body).on("content", (delta) => (seen.text += delta));
  await stream.finalChatCompletion();
}

async function withSocket() {
  const { default: OpenAI } = await import(library);
  const { ResponsesWS } = await import(`${library}/resources/responses/ws`);
  const socket = new ResponsesWS(new OpenAI({ baseURL, apiKey: "token" }));
  socket.send({ type: "response.create", model, input: "Why?", ...extra });
  let steer = way === "socket-steering" && { type: "response.steer", input: "Leave out APAC" };
  try {
    for await (const { type, message: event, error } of socket) {
      if (type === "error") throw error;
      if (type !== "message") continue;
      if (event.type === "response.output_text.delta") seen.text += event.delta;
      if (event.type === "response.steer.failed") throw new Error(event.error.message);
      if (event.type === "response.completed") return;
      if (event.response?.incomplete_details?.reason === "steered") seen.text += "<steered>";
      else if (event.response?.longtask.failure) throw new Error(event.response.longtask.failure.message);
      if (event.type === "response.created" && steer) {
        socket.send({ ...steer, previous_response_id: event.response.id });
        steer = null;
      }
    }
    throw new Error("The socket closed before the response ended.");
  } finally {
    socket.close();
  }
}

async function withAiSdk() {
  const { createDatabricksProvider } = await import("@databricks/ai-sdk-provider");
  const { convertToModelMessages, generateText, readUIMessageStream, streamText } = await import("ai");
  const provider = createDatabricksProvider({
    baseURL,
    headers: { Authorization: "Bearer token" },
    useRemoteToolCalling: true,
    // The provider has no option for further body keys, and the simulator's scenario is one.
    fetch: (input, init) => fetch(input, { ...init, body: JSON.stringify({ ...JSON.parse(init.body), ...extra }) }),
  });
  const request = { model: provider.responses(model), prompt: "Why?" };
  if (way === "whole") {
    seen.text = (await generateText(request)).text;
    return;
  }
  if (way === "chat") {
    // As Databricks' chat template does: the first answer goes back as UI messages, with a second question.
    const parts = streamText({ ...request, onError() {} }).toUIMessageStream();
    let answer;
    for await (answer of readUIMessageStream({ stream: parts }));
    const [first, second] = ["Why?", "And next?"].map((text) => ({ role: "user", parts: [{ type: "text", text }] }));
    request.prompt = await convertToModelMessages([first, answer, second]);
    extra.custom_inputs = { simulator: { scenario: "short", task: "next" } };
  }
  for await (const part of streamText({ ...request, onError() {} }).fullStream) {
    if (part.type === "text-delta") seen.text += part.text;
    if (part.type === "error" || part.type === "tool-error") throw part.error;
  }
}

try {
  if (library === "ai") await withAiSdk();
  else if (way.startsWith("socket")) await withSocket();
  else if (way.startsWith("chat")) await withChat();
  else await withOpenAI();
} catch (error) {
  seen.error = error instanceof Error ? `${error.name}: ${error.message}` : JSON.stringify(error);
}
console.log(JSON.stringify(seen));
