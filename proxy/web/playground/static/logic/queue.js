// Messages on their way to the proxy. One leaves the queue only when the proxy has it, or for the box.

import { newKey, sleep } from "./api.js";

const BEFORE_SECOND_TRY = 500;

export class Queue {
  /** The message, Continue or Resend that is being sent now. */
  starting = null;
  /** Sending was refused or failed, and waits for news of the conversation. */
  #paused = false;

  /**
   * An entry is `{text, key, tried}`. The proxy may already have one that was tried; its key then finds that turn.
   * Text typed while a turn starts also has `corrects`, the key of that start, and becomes its steer.
   */
  constructor(thread, entries = []) {
    this.thread = thread;
    this.entries = entries;
  }

  get waiting() {
    return this.entries.filter((entry) => entry !== this.starting);
  }

  /** The start that is under way, or that is to be tried again. */
  get opening() {
    const [first] = this.entries;
    if (this.thread.liveTurn || this.thread.backlog.queued.length) return null;
    return this.starting ?? (first?.tried && !first.stopWanted ? first : null);
  }

  correct(text, at) {
    this.entries.push({ text, key: newKey(), corrects: this.opening.key, at });
  }

  add(text) {
    this.entries.push({ text, key: newKey(), tried: false });
    this.#paused = false;
    this.thread.stopping.watchFor(null);
  }

  remove(entry) {
    this.entries = this.entries.filter((each) => each !== entry);
  }

  edit(entry) {
    if (!this.entries.includes(entry)) return;
    this.remove(entry);
    this.thread.giveBack([entry, ...this.#takeCorrections(entry)].map(({ text }) => text).join("\n"));
  }

  takeAll() {
    return this.entries.splice(0).map((entry) => entry.text);
  }

  resume() {
    this.#paused = false;
  }

  sendNext() {
    const { thread } = this;
    const [next] = this.entries;
    if (next?.corrects && !this.starting) return this.edit(next);
    if (!next || this.starting || this.#paused || !thread.loaded || thread.gone || thread.stopping.blocked) return;
    // The proxy drops what is queued behind a turn that is stopped, so a message written after Stop waits here.
    if (next.tried || !(thread.liveTurn && thread.stopping.owed)) this.#start(next);
  }

  /** `action` is `continue` or `resend`. Every tab makes the same key, so a second press joins the first one's turn. */
  buildOn(turn, action) {
    const path = `responses/${turn.id}/${action}`;
    if (!this.thread.busy) this.#start({ path, key: path, on: turn });
  }

  /** Stop waiting for the start. If the turn comes after all, it is stopped. */
  abandon() {
    const entry = this.starting;
    this.starting = null;
    entry.abandoned = true;
    if (entry.text) this.edit(entry);
  }

  #takeCorrections({ key }) {
    const corrections = this.entries.filter(({ corrects }) => corrects === key);
    corrections.forEach((entry) => this.remove(entry));
    return corrections;
  }

  async #start(entry) {
    const { thread } = this;
    // A second try must be the same request.
    if (!entry.tried) entry.whenBusy = thread.stopping.owed ? "reject" : "queue";
    this.starting = Object.assign(entry, { tried: true });
    thread.changed();
    try {
      const response = await this.#post(entry).catch(async (error) => {
        if (error.code !== "conversation_not_found") throw error;
        await sleep(BEFORE_SECOND_TRY);
        return this.#post(entry);
      });
      this.remove(entry);
      thread.problem = null;
      if (entry.on) entry.on.builtOn = true;
      const isUnbegun = response.status === "queued" || response.longtask.failure?.code === "turn_not_run";
      if (isUnbegun) this.#queued(entry, response);
      else this.#begun(entry, response);
    } catch (error) {
      if (entry.stopWanted && error.mayPass) thread.stopping.watchFor(entry.text);
      if (!entry.abandoned) this.#refused(entry, error);
    }
    if (this.starting === entry) this.starting = null;
    thread.changed();
  }

  #begun(entry, response) {
    const { thread } = this;
    const turn = thread.started(response, entry.text);
    if (entry.abandoned && thread.draft === entry.text) thread.draft = "";
    if (entry.abandoned || entry.stopWanted) thread.stopping.cancel(turn);
    else this.#takeCorrections(entry).forEach(({ text, at }) => thread.steering.send(turn, text, at));
  }

  /** What was to steer it is queued behind it, since a turn takes no steer before it begins. */
  #queued(entry, { id }) {
    const { thread } = this;
    const queued = thread.backlog.add(id, entry.text);
    if (entry.abandoned || (entry.stopWanted && !entry.text)) thread.backlog.remove(queued);
    else if (entry.stopWanted) thread.backlog.edit(queued);
    else this.entries.filter(({ corrects }) => corrects === entry.key).forEach((each) => delete each.corrects);
    thread.sync();
  }

  async #post(entry) {
    const { thread } = this;
    const { path, text, key } = entry;
    if (path) return thread.api.post(path, { background: true }, { key });
    await thread.create(text);
    if (entry.abandoned) throw new Error("Stopped before it was sent.");
    const body = thread.connection.request(thread.id, thread.endpoint, text);
    body.longtask.when_busy = entry.whenBusy;
    return thread.api.post("responses", body, { key });
  }

  #refused(entry, error) {
    const { thread } = this;
    entry.tried = error.mayPass;
    if (error.code === "conversation_not_found") {
      thread.lose();
    } else if (entry.text && (entry.stopWanted || !(error.mayPass || error.code === "conversation_busy"))) {
      this.edit(entry);
      thread.fail(error);
    } else {
      this.#paused = true;
      if (error.code === "conversation_busy") thread.sync();
      else thread.fail(error, entry.path && "The proxy did not confirm that the turn began.");
    }
  }
}
