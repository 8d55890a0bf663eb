// One row of a turn. Each maker returns an element and a function that brings it up to date.

import { asText } from "../logic/rows.js";
import { el, icon, setText } from "./dom.js";

const TOOL_ICONS = { running: "ring", waiting: "pause", done: "tick" };
const USER_NOTES = { steer: "Read while working", recovery: "Sent by the proxy, after a broken step" };
const LONGEST_SHOWN = 100_000;
const CHUNK = 2_000;
const MAY_BECOME_MARKER = /^\s*<(n(a(m(e(>[^<>]*(<[/name>]*\s*)?)?)?)?)?)?$/;

export function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return null;
  }
}

/** Arguments or a result for people: an object as a list of fields, anything else as it is. */
export function fields(text) {
  const value = parsed(text);
  if (value?.constructor !== Object || text.length > LONGEST_SHOWN) return block(text);
  const pairs = Object.entries(value).map(([name, each]) => [
    el("dt", name),
    el("dd", typeof each === "string" ? each : JSON.stringify(each, null, 2)),
  ]);
  return el("dl.fields", ...pairs);
}

function block(text) {
  const rest = text.length - LONGEST_SHOWN;
  return el("pre", text.slice(0, LONGEST_SHOWN), rest > 0 && `\n… and ${rest.toLocaleString()} more characters`);
}

export function questionIn(input) {
  const { question, options } = parsed(input) ?? {};
  return {
    question: typeof question === "string" ? question : null,
    options: Array.isArray(options) ? options.filter((each) => typeof each === "string") : [],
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

/** Text that grows. Only its last chunk is laid out again, however long it gets. */
function growingText() {
  const element = el("div.plain", { dir: "auto" }, el("div"));
  let [settled, shown] = [0, ""];
  const show = (text) => {
    if (!text.startsWith(shown)) {
      element.replaceChildren(el("div"));
      settled = 0;
    }
    for (let end; (end = text.indexOf("\n", settled + CHUNK)) >= 0; settled = end + 1) {
      element.lastChild.textContent = text.slice(settled, end + 1);
      element.append(el("div"));
    }
    element.lastChild.textContent = text.slice(settled).replace(/\s{1,9}$/, "");
    shown = text;
  };
  return [element, show];
}

function sources(citations = []) {
  const distinct = new Map(citations.filter(Boolean).map((each) => [each.url || each.filename || each.title, each]));
  const entries = [...distinct.values()].map(({ url, title, filename }) => {
    const label = asText(title || filename || url || "Source");
    if (!/^https?:\/\//i.test(asText(url))) return el("li", el("span", label));
    return el("li", el("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, label));
  });
  return entries.length ? [el("ol.sources", { ariaLabel: "Sources" }, entries)] : [];
}

function message(row, { markdown }) {
  const [plain, show] = growingText();
  const element = el("div.message", plain);
  let rendered = null;
  const update = () => {
    const { text } = row;
    element.hidden = !/\S/.test(text) || (row.open && MAY_BECOME_MARKER.test(text));
    if (text === rendered) return;
    show(text);
    if (row.open || element.hidden) return;
    rendered = text;
    element.replaceChildren(plain, ...sources(row.citations));
    markdown.render(text, (prose) => text === rendered && element.firstChild.replaceWith(prose));
  };
  return [element, update];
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
    row.output !== undefined && el("h3", "Result"),
    row.output !== undefined && fields(row.output),
    element.dataset.state === "never returned" && el("p", "No result came back. The tool may or may not have run."),
  ]);
  const update = (state) => {
    element.dataset.state = state;
    mark.replaceChildren(icon(TOOL_ICONS[state] ?? "dash"));
    setText(name, row.name ?? "Result");
    const input = parsed(row.input) ?? row.input ?? "";
    const texts = (typeof input === "object" ? Object.values(input) : [input]).filter(
      (each) => typeof each !== "object",
    );
    setText(gist, texts.join(" · ").slice(0, 200));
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
    element.replaceChildren(asked ? el("p.asked", asked) : fields(row.input ?? ""));
    element.append(row.output === undefined ? el("p.note", "Not answered") : bubble(row.output));
  };
  return [element, update];
}

function aside(row) {
  const name = row.type === "reasoning" ? "Reasoning" : row.name;
  return fold("details.aside", [icon("dots"), el("span.name", name)], () => [block(row.text)]);
}

export const MAKERS = {
  message,
  tool,
  question,
  reasoning: aside,
  other: aside,
  user: (row) => [bubble(row.text, USER_NOTES[row.kind])],
  agent: (row) => [el("p.agent", el("span.unseen", "Agent: "), el("span.name", row.text))],
};
