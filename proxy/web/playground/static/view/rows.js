// One row of a turn. Each maker returns an element and a function that brings it up to date.

import { asText, isFaithful, isScalar, parsed } from "../logic/json.js";
import { el, icon, scrolling, setText } from "./dom.js";
import { message } from "./message.js";

const TOOL_ICONS = { running: "ring", waiting: "pause", approved: "tick", done: "tick" };
const USER_NOTES = {
  steer: "Read while working",
  continue: "Sent by the proxy, for Continue",
  recovery: "Sent by the proxy, after a broken step",
  time_limit: "Sent by the proxy, because the agent reached its time limit",
};
const LONGEST_SHOWN = 100_000;
const LONGEST_GIST = 200;

/** Arguments or a result for people: an object as a list of fields, anything else as it is. */
export function fields(text) {
  const value = parsed(text);
  if (value?.constructor !== Object || text.length > LONGEST_SHOWN || !isFaithful(value, text)) return block(text);
  const pairs = Object.entries(value).map(([name, each]) => [
    el("dt", name),
    el("dd", typeof each === "string" ? each : JSON.stringify(each, null, 2)),
  ]);
  return scrolling(el("dl.fields", ...pairs));
}

function block(text) {
  const rest = text.length - LONGEST_SHOWN;
  const more = rest > 0 && `\n… and ${rest.toLocaleString()} more characters`;
  return scrolling(el("pre", text.slice(0, LONGEST_SHOWN), more));
}

export function questionIn(input) {
  const { question, options } = parsed(input) ?? {};
  return {
    question: typeof question === "string" ? question : null,
    options: Array.isArray(options) ? options.filter(isScalar).map(asText) : [],
  };
}

export function bubble(text, note, ...extras) {
  return el(
    "div.user",
    el("span.unseen", "You: "),
    el("div.bubble", { dir: "auto" }, text),
    note && el("div.note", note, extras),
  );
}

function user({ text, kind }) {
  const element = bubble(text, USER_NOTES[kind]);
  if (["continue", "recovery", "time_limit"].includes(kind)) {
    element.classList.add("by-proxy");
    setText(element.firstChild, "The proxy: ");
  }
  return [element];
}

/** A line that opens. What is inside is built only then. */
function fold(selector, summary, inside) {
  const body = el("div.inside");
  const element = el(selector, el("summary", summary), body);
  const fill = () => element.open && body.replaceChildren(...inside().filter(Boolean));
  element.ontoggle = fill;
  return [element, fill];
}

function tool(row) {
  const [mark, name, gist, label] = ["span.mark", "span.name", "span.gist", "span.state"].map((each) => el(each));
  const [element, fill] = fold("details.tool", [mark, name, gist, label], () => [
    row.input && fields(row.input),
    row.output !== undefined && el("p", "Result"),
    row.output !== undefined && fields(row.output),
    element.dataset.state === "never returned" && el("p", "No result came back. The tool may or may not have run."),
    element.dataset.state === "approved, not run" && el("p", "The turn ended before the agent got the approval."),
  ]);
  const update = (state) => {
    element.dataset.state = state;
    mark.replaceChildren(icon(TOOL_ICONS[state] ?? "dash"));
    setText(name, row.name ?? "Result");
    const input = parsed(row.input) ?? row.input ?? "";
    const texts = (isScalar(input) ? [input] : Object.values(input)).filter(isScalar).map(asText);
    setText(gist, texts.join(" · ").slice(0, LONGEST_GIST));
    setText(label, row.approved && state === "done" ? "approved, done" : state);
    fill();
  };
  return [element, update];
}

/** What is left of a question once its card has gone. */
function question(row) {
  const element = el("div.exchange");
  const update = (state) => {
    const asked = questionIn(row.input).question;
    element.hidden = row.output === undefined && ["running", "waiting"].includes(state);
    element.replaceChildren(asked ? el("p.asked", { dir: "auto" }, asked) : fields(row.input ?? ""));
    element.append(row.output === undefined ? el("p.note", "Not answered") : bubble(row.output));
  };
  return [element, update];
}

/** Reasoning shows its first words, since they are all that some agents say while they work. */
function aside(row) {
  const isReasoning = row.type === "reasoning";
  const [name, gist] = [el("span.name", isReasoning ? "Reasoning" : row.name), el("span.gist", { dir: "auto" })];
  const [element, fill] = fold("details.aside", [icon("dots"), name, gist], () => [block(row.text)]);
  const update = () => {
    if (isReasoning) setText(gist, row.text.slice(0, LONGEST_GIST));
    fill();
  };
  return [element, update];
}

export const MAKERS = {
  message,
  tool,
  question,
  reasoning: aside,
  other: aside,
  user,
  agent: (row) => [el("p.agent", el("span.unseen", "Agent: "), el("span.name", row.text))],
};
