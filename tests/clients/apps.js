// Chat apps for Node. Each line of input is {chat, library, setup, text}, and is answered with {text, error, queries}.
import { createInterface } from "node:readline";
import { createDatabricksProvider } from "@databricks/ai-sdk-provider";
import { createOpenAI } from "@ai-sdk/openai";
import { useChat } from "@ai-sdk/react";
import { convertToModelMessages, DefaultChatTransport, generateText, jsonSchema, stepCountIs, streamText } from "ai";
import { createElement } from "react";
import { act, create } from "react-test-renderer";

globalThis.IS_REACT_ACT_ENVIRONMENT = true;
const parameters = { type: "object", properties: { query: { type: "string" } }, required: ["query"] };
let queries = [];

function runSql({ query }) {
  queries.push(query);
  return "7 local rows";
}

async function openAiClient(library, setup) {
  const { default: OpenAI } = await import(library);
  return new OpenAI({ baseURL: setup.base_url, apiKey: setup.token });
}

async function responsesApp(library, setup) {
  const { responses } = await openAiClient(library, setup);
  const input = [];
  const body = { model: "analyst", input };
  if (setup.has_tool) body.tools = [{ type: "function", name: "run_sql", parameters }];
  return async (content) => {
    input.push({ role: "user", content });
    for (;;) {
      const response = await (setup.streams ? responses.stream(body).finalResponse() : responses.create(body));
      input.push(...response.output);
      const calls = response.output.filter((item) => item.type === "function_call" && setup.has_tool);
      if (!calls.length) return response.output_text;
      for (const call of calls) {
        input.push({ type: "function_call_output", call_id: call.call_id, output: runSql(JSON.parse(call.arguments)) });
      }
    }
  };
}

async function chatApp(library, setup) {
  const { completions } = (await openAiClient(library, setup)).chat;
  const messages = [];
  const body = { model: "analyst", messages };
  if (setup.has_tool) body.tools = [{ type: "function", function: { name: "run_sql", parameters } }];
  return async (content) => {
    messages.push({ role: "user", content });
    for (;;) {
      const completion = setup.streams ? completions.stream(body).finalChatCompletion() : completions.create(body);
      const { message } = (await completion).choices[0];
      messages.push(message);
      if (!message.tool_calls?.length) return message.content;
      for (const call of message.tool_calls) {
        messages.push({ role: "tool", tool_call_id: call.id, content: runSql(JSON.parse(call.function.arguments)) });
      }
    }
  };
}

function generateTextApp(request) {
  const messages = [];
  return async (content) => {
    messages.push({ role: "user", content });
    const result = await generateText({ ...request, messages });
    messages.push(...result.response.messages);
    const failed = result.steps.flatMap((step) => step.content).find((part) => part.type === "tool-error");
    // Databricks' provider marks each call so, also against its own agents.
    if (failed && !request.model.provider.startsWith("databricks")) throw failed.error;
    return result.text;
  };
}

async function useChatApp(request) {
  async function route(url, { body }) {
    const messages = await convertToModelMessages(JSON.parse(body).messages);
    return streamText({ ...request, messages, onError() {} }).toUIMessageStreamResponse({ onError: describe });
  }
  const transport = new DefaultChatTransport({ fetch: route });
  let chat;
  function Page() {
    chat = useChat({ transport });
  }
  await act(() => create(createElement(Page)));
  return async (text) => {
    await act(() => chat.sendMessage({ text }));
    if (chat.error) throw chat.error;
    const { parts } = chat.messages.at(-1);
    const failed = parts.find((part) => part.state === "output-error");
    if (failed) throw new Error(`A tool is shown as failed: ${failed.errorText}`);
    return parts.flatMap((part) => (part.type === "text" ? part.text : [])).join("");
  };
}

function aiSdkApp(provider, setup) {
  const request = { model: provider.responses("analyst") };
  if (setup.has_tool) {
    request.tools = { run_sql: { inputSchema: jsonSchema(parameters), execute: runSql } };
    request.stopWhen = stepCountIs(5);
  }
  return setup.streams ? useChatApp(request) : generateTextApp(request);
}

function newApp(name, setup) {
  const [library, kind] = name.split(" ");
  const baseURL = setup.base_url;
  if (library !== "ai") return { responses: responsesApp, chat: chatApp }[kind](library, setup);
  if (kind === "openai") return aiSdkApp(createOpenAI({ baseURL, apiKey: setup.token }), setup);
  const headers = { Authorization: `Bearer ${setup.token}` };
  // With this, it runs no tool of the app's.
  const useRemoteToolCalling = !setup.has_tool;
  return aiSdkApp(createDatabricksProvider({ baseURL, headers, useRemoteToolCalling }), setup);
}

function describe(error) {
  return error instanceof Error ? `${error.name}: ${error.message}` : JSON.stringify(error);
}

const apps = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { chat, library, setup, text } = JSON.parse(line);
  if (!apps.has(chat)) apps.set(chat, await newApp(library, setup));
  queries = [];
  const seen = await apps.get(chat)(text).then(
    (text) => ({ text }),
    (error) => ({ error: describe(error) }),
  );
  console.log(JSON.stringify({ chat, ...seen, queries }));
}
