// The proxy's HTTP interface.

import { parseReply } from "./json.js";

const PATIENCE = 20_000;
const PAGE = 50;

export class ApiError extends Error {
  /** Without a `code` the proxy itself never answered: the network failed, or something in front of it replied. */
  constructor(message, status = 0, code = null) {
    super(message);
    Object.assign(this, { status, code, at: Date.now() });
  }

  get reachedProxy() {
    return this.code !== null;
  }

  get mayPass() {
    return !this.reachedProxy || this.status >= 500;
  }

  get isRefusal() {
    return [401, 403].includes(this.status);
  }
}

export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// crypto.randomUUID is missing on plain HTTP.
export const newKey = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(24)), (byte) => byte.toString(16).padStart(2, "0")).join("");

async function errorOf(reply) {
  const error = (await reply.json().catch(() => null))?.error;
  if (typeof error?.code === "string") return new ApiError(error.message, reply.status, error.code);
  return new ApiError(`The proxy could not be reached (HTTP ${reply.status}).`, reply.status);
}

export class Api {
  constructor(credentials) {
    this.credentials = credentials;
  }

  async #fetch(path, options) {
    const headers = { ...this.credentials(), ...options.headers };
    const reply = await fetch(path, { ...options, headers, cache: "no-store" });
    if (!reply.ok) throw await errorOf(reply);
    return reply;
  }

  async call(method, path, { body, key, patience = PATIENCE } = {}) {
    const abort = new AbortController();
    const timer = setTimeout(() => abort.abort(), patience);
    const headers = { ...(body && { "Content-Type": "application/json" }), ...(key && { "Idempotency-Key": key }) };
    try {
      const reply = await this.#fetch(path, { method, headers, body: JSON.stringify(body), signal: abort.signal });
      return parseReply(await reply.text());
    } catch (error) {
      throw error instanceof ApiError ? error : new ApiError("The proxy could not be reached.");
    } finally {
      clearTimeout(timer);
    }
  }

  get = (path, query) => this.call("GET", `../v1/${path}${query ? `?${new URLSearchParams(query)}` : ""}`);
  post = (path, body, options) => this.call("POST", `../v1/${path}`, { body, ...options });
  delete = (path) => this.call("DELETE", `../v1/${path}`);

  /** A turn's newest input items, steers and answers. */
  inputsOf = async (turnId) => (await this.get(`responses/${turnId}/input_items`, { limit: PAGE })).data;

  /** The first pages of a list, as `{data, hasMore}`. */
  async list(path, pages, query) {
    const data = [];
    let page = { has_more: true };
    for (let count = 0; count < pages && page.has_more; count += 1) {
      page = await this.get(path, { limit: PAGE, ...query, ...(page.last_id && { after: page.last_id }) });
      data.push(...page.data);
    }
    return { data, hasMore: page.has_more };
  }

  /** A turn's events above `cursor`, in the batches in which they arrive. */
  async *events(turnId, cursor, signal) {
    const reply = await this.#fetch(`../v1/responses/${turnId}?stream=true&starting_after=${cursor}`, { signal });
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; !(chunk = await reader.read()).done;) {
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      yield lines.filter((line) => line.startsWith("data: {")).map((line) => parseReply(line.slice(6)));
    }
  }
}
