// The messages that the proxy has queued behind the running turn, and those it dropped because that turn broke off.

import { questionAmong } from "./content.js";

export class Backlog {
  /** Each is `{id, text, isDropped, isLeaving}`, where `id` is its turn's. */
  #entries = [];
  #hasRead = false;
  /** Counts this tab's changes, so that a reply from before one is not believed. */
  version = 0;

  constructor(thread) {
    this.thread = thread;
  }

  /** One that has begun is a turn of the thread instead. */
  get shown() {
    return this.#entries.filter(({ id }) => !this.thread.turns.some((turn) => turn.id === id));
  }

  get queued() {
    return this.shown.filter((entry) => !entry.isDropped);
  }

  differsFrom(ids) {
    return String(this.#entries.filter((entry) => !entry.isDropped).map(({ id }) => id)) !== String(ids);
  }

  add(id, text) {
    this.version += 1;
    if (!this.#find(id)) this.#entries.push({ id, text });
    return this.#find(id);
  }

  /** `ids` is the conversation's word on its queue, asked for at `version`. */
  async update(ids, version) {
    const { api, id: conversation } = this.thread;
    if (this.#hasRead && !ids.length && !this.#entries.length) return;
    const query = { conversation, code: "turn_not_run", summary: true, order: "asc" };
    const dropped = (await api.list("responses", 1, query)).data.map(({ id }) => id);
    const entries = [];
    for (const id of new Set([...dropped, ...ids])) {
      const entry = this.#find(id) ?? { id };
      entry.text ??= questionAmong(await api.inputsOf(id)) ?? "";
      entries.push(entry);
    }
    if (version !== this.version) return;
    this.#entries = entries.map((entry) => Object.assign(entry, { isDropped: dropped.includes(entry.id) }));
    this.#hasRead = true;
  }

  /** The text comes first, so that a lost reply cannot lose it. */
  edit(entry) {
    if (entry.isLeaving) return;
    this.thread.giveBack(entry.text);
    this.remove(entry);
  }

  remove(entry) {
    const { api } = this.thread;
    return this.#leave(entry, "The proxy did not confirm that the message left the queue.", async () => {
      if (entry.isDropped) return api.delete(`responses/${entry.id}`);
      const { longtask } = await api.post(`responses/${entry.id}/cancel`);
      if (longtask.segments) this.thread.hint = "The agent already had that message.";
    });
  }

  /** Send a dropped one after all. Every tab makes the same key, so it runs once. */
  resend(entry) {
    const { api } = this.thread;
    const path = `responses/${entry.id}/resend`;
    return this.#leave(entry, "The proxy did not confirm that the message was sent.", async () => {
      await api.post(path, { background: true }, { key: path });
      await api.delete(`responses/${entry.id}`);
    });
  }

  #find = (id) => this.#entries.find((entry) => entry.id === id);

  async #leave(entry, aftermath, work) {
    const { thread } = this;
    if (entry.isLeaving) return;
    entry.isLeaving = true;
    thread.changed();
    try {
      await work();
      this.version += 1;
      this.#entries = this.#entries.filter((each) => each !== entry);
    } catch (error) {
      // Another tab was first.
      if (error.code !== "response_not_found") thread.fail(error, aftermath);
    }
    entry.isLeaving = false;
    await thread.sync();
  }
}
