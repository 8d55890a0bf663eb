// A turn's items as rows. The transcript and the stream both feed it, and an item seen twice is still one row.

import { queryIn, textOf } from "./content.js";
import { asText } from "./json.js";

const OWN_PREFIX = "ltp_";
const OWN_SERVER = "longtask";
const AGENT_MARKER = /^\s*<name>([^<>]*)<\/name>\s*$/;

/** A message is one section, unless it has queries: then each part is one, so that a table stands in its place. */
function message({ content, phase }, whole) {
  const parts = content.map((part) => ({ text: textOf([part]), query: queryIn(part) }));
  const sections = parts.some(({ query }) => query) ? parts : [{ text: whole }];
  const text = sections.map((section) => section.text).join("\n\n");
  const citations = content.flatMap((part) => part.annotations ?? []);
  // Only a Response has the phase, and the same item from the stream must not take it away.
  return { type: "message", text, sections, citations, ...(phase && { phase }) };
}

/** The transcript has one kind for all of the proxy's messages. Only its reply at the time limit is this one word. */
const userRow = (kind, text) => ({
  type: "user",
  kind: kind === "recovery" && text === "continue" ? "time_limit" : kind,
  text,
});

const call = (item) => ({ type: "tool", name: asText(item.name), input: asText(item.arguments) });

/** The key of an item's row, and what the item says about that row. */
function describe(item, kind) {
  switch (item.type) {
    case "message": {
      const text = textOf(item.content);
      if (item.role !== "assistant") return [item.id, userRow(kind, text)];
      const agent = AGENT_MARKER.exec(text)?.[1];
      if (agent !== undefined) return [item.id, { type: "agent", text: agent }];
      return [item.id, message(item, text)];
    }
    case "reasoning":
      return [item.id, { type: "reasoning", text: textOf(item.summary) || textOf(item.content) }];
    case "function_call":
      return [`call:${item.call_id}`, call(item)];
    case "mcp_call": {
      // In the proxy's own, an error says that no result came. The transcript has the same call under its `call_id`.
      const output = item.output ?? (item.server_label === OWN_SERVER ? null : item.error);
      const key = `call:${item.approval_request_id ?? item.call_id ?? item.id}`;
      return [key, { ...call(item), ...(output != null && { output: textOf(output) }) }];
    }
    case "mcp_approval_request":
      return [`call:${item.id}`, { ...call(item), asks: true }];
    case "mcp_approval_response":
      return [`call:${item.approval_request_id}`, { type: "tool", approved: item.approve }];
    case "function_call_output":
      return [`call:${item.call_id}`, { type: "tool", output: textOf(item.output), answered: kind === "answer" }];
    case "longtask_failure":
      return [null];
    default:
      return [item.id, { type: "other", name: asText(item.type), text: JSON.stringify(item, null, 2) }];
  }
}

export class Rows {
  list = [];
  #byKey = new Map();
  #foretold = new Set();
  #lastOfTranscript = null;
  #lastOfStream = null;

  call = (callId) => this.#byKey.get(`call:${callId}`);

  /** How many rows the stream has got through. After a reload the transcript is ahead of it. */
  get streamed() {
    return this.list.lastIndexOf(this.#lastOfStream) + 1;
  }

  /** Until the proxy has given a message its phase, it is commentary if a tool has followed it. */
  get commentary() {
    const lastTool = this.list.findLastIndex((row) => row.type === "tool");
    return new Set(this.list.filter((row, at) => (row.phase ? row.phase === "commentary" : at < lastTool)));
  }

  update(row, fields) {
    if (row) Object.assign(row, fields, { version: row.version + 1 });
  }

  /** The user's words, shown until the transcript has them. */
  openWith(text) {
    if (!this.list.length) this.#add("opening", { type: "user", kind: "input", text }, 0);
  }

  fromTranscript(item) {
    const [key, fields] = this.#describe(item, item.longtask.kind);
    if (!key) return;
    if (!this.#lastOfTranscript && this.#byKey.has("opening")) this.#byKey.set(key, this.#byKey.get("opening"));
    const position = this.list.lastIndexOf(this.#lastOfTranscript) + 1;
    const next = this.list[position];
    if (fields.type === "agent" && next?.type === "agent" && !this.#byKey.has(key)) this.#byKey.set(key, next);
    const row = this.#put(key, { ...fields, open: false }, position);
    this.#lastOfTranscript = this.#lower(row, this.#lastOfTranscript);
  }

  opened(item) {
    const [key, fields] = this.#describe(item);
    if (key && !this.#byKey.has(key)) this.#put(key, { ...fields, open: true });
  }

  /** An item that the status names before the stream has got to it. It stays last until then. */
  foretold(item) {
    const [key, fields] = this.#describe(item);
    if (key) this.#foretold.add(this.#add(key, fields, this.list.length));
  }

  grew(itemId, type, delta) {
    if (itemId.startsWith(OWN_PREFIX)) return;
    const row = this.#byKey.get(itemId) ?? this.#put(itemId, { type, text: "", open: true });
    if (!row.open) return;
    row.text += delta;
    row.version += 1;
  }

  finished(item) {
    const [key, fields] = this.#describe(item);
    if (!key) return;
    this.#lastOfStream = this.#lower(this.#put(key, { ...fields, open: false }), this.#lastOfStream);
  }

  /** The agent has said more of an item that it had finished. */
  revised(item) {
    const [key, fields] = this.#describe(item);
    this.update(this.#byKey.get(key), fields);
  }

  /** A message that joined the turn in its middle: a steer, or the proxy's instruction to go on. */
  interjected(id, kind, text) {
    this.#put(id, userRow(kind, text));
  }

  /** Another app's turn may tell of a hand-off in a notice. The transcript, if it is ahead, has its row already. */
  handedOff(agent) {
    const known = this.list.slice(this.streamed).find((row) => row.type === "agent");
    this.#lastOfStream = known ?? this.#put(`agent:${this.list.length}`, { type: "agent", text: agent });
  }

  /** The calls up to here that have no result will get none. */
  leaveBehind(position = this.streamed) {
    for (const row of this.list.slice(0, position)) row.leftBehind = true;
  }

  // The proxy's own items are the suggestions' call and the failure as text, both drawn from the status instead.
  #describe = (item, kind) => (item.id?.startsWith(OWN_PREFIX) ? [null] : describe(item, kind));

  // A result belongs to a row further up, and must not pull what follows back there.
  #lower = (row, other) => (this.list.lastIndexOf(row) > this.list.lastIndexOf(other) ? row : other);

  #put(key, fields, position = this.list.length - this.#foretold.size) {
    const row = this.#byKey.get(key);
    this.#foretold.delete(row);
    this.update(row, fields);
    return row ?? this.#add(key, fields, position);
  }

  #add(key, fields, position) {
    const row = { key, version: 0, ...fields };
    if (row.kind === "recovery") this.leaveBehind(position);
    this.#byKey.set(key, row);
    this.list.splice(position, 0, row);
    return row;
  }
}
