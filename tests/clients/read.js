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
  const stream =
    way === "helper" ? client.responses.stream(body) : await client.responses.create({ ...body, stream: true });
  for await (const event of stream) {
    if (event.type === "response.output_text.delta") seen.text += event.delta;
  }
  if (way === "helper") await stream.finalResponse();
}

async function withAiSdk() {
  const { createDatabricksProvider } = await import("@databricks/ai-sdk-provider");
  const { generateText, streamText } = await import("ai");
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
  for await (const part of streamText({ ...request, onError() {} }).fullStream) {
    if (part.type === "text-delta") seen.text += part.text;
    if (part.type === "error" || part.type === "tool-error") throw part.error;
  }
}

try {
  await (library === "ai" ? withAiSdk() : withOpenAI());
} catch (error) {
  seen.error = error instanceof Error ? `${error.name}: ${error.message}` : JSON.stringify(error);
}
console.log(JSON.stringify(seen));
