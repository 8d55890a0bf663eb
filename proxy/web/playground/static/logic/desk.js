// Everything that one tab has open: its threads, which of them is on screen, and the clocks that keep them fresh.

import { Api, sleep } from "./api.js";
import { Roster } from "./roster.js";
import { load, save } from "./saved.js";
import { LOOK_EVERY } from "./stalls.js";
import { Thread } from "./thread.js";

const REFRESH_EVERY = 3_000;
const REFRESH_EVERY_UNSEEN = 15_000;
const MOST_SEED_ITEMS = 1000;

export class Desk {
  threads = [];
  current = null;
  #visible = true;
  #activity = new WeakMap();

  constructor(connection, onChange) {
    Object.assign(this, { connection, onChange, api: new Api(() => connection.headers()) });
    this.roster = new Roster(this.api);
  }

  async start(id, visible) {
    this.#visible = visible;
    // Queues in other conversations are still to be sent after a reload.
    (load("desk").queued ?? []).forEach((each) => this.#thread(each));
    this.open(id);
    setInterval(() => this.threads.forEach((thread) => thread.stalls.look()), LOOK_EVERY);
    for (;;) {
      await this.refresh();
      await sleep(this.#visible ? REFRESH_EVERY : REFRESH_EVERY_UNSEEN);
    }
  }

  /** Null opens a new conversation. */
  open(id) {
    const thread = this.#thread(id);
    if (thread === this.current) return thread;
    this.current?.show(false);
    this.current = thread;
    thread.show(this.#visible);
    this.onChange();
    return thread;
  }

  setVisible(visible) {
    this.#visible = visible;
    this.current.show(visible);
    if (visible) this.refresh();
  }

  /** The network or the credentials have changed. */
  async comeBack() {
    this.refresh();
    if (await this.current.sync()) this.current.following.reconnect();
  }

  async refresh() {
    if (await this.roster.refresh()) {
      const listed = new Map(this.roster.entries.map((entry) => [entry.id, entry]));
      for (const thread of this.threads.filter((each) => each === this.current || each.queue.entries.length)) {
        if (listed.has(thread.id)) {
          thread.listed(listed.get(thread.id));
        } else if (!thread.missing && !thread.queue.starting) {
          thread.queue.resume();
          thread.changed();
          thread.sync();
        }
      }
    }
    this.onChange();
  }

  async rename(thread, title) {
    const metadata = { ...thread.metadata, title };
    await this.#attempt(thread, async () => {
      thread.metadata = (await this.api.post(`conversations/${thread.id}`, { metadata })).metadata;
    });
  }

  async delete(thread) {
    await this.#attempt(thread, async () => {
      await this.api.delete(`conversations/${thread.id}`);
      this.startAfresh(thread);
    });
  }

  /** Leave a conversation that is gone. What was typed for it goes to the box of a new one. */
  startAfresh(old) {
    const texts = [...old.queue.takeAll(), old.draft].filter(Boolean);
    const thread = this.#replace(old);
    if (texts.length) thread.giveBack(texts.join("\n"));
  }

  /** The same, but the new conversation starts with the messages on screen, and the queue is sent there. */
  continueInNew(old) {
    const [texts, { draft }] = [old.queue.takeAll(), old];
    const thread = this.#replace(old);
    const rows = old.turns.flatMap((turn) => turn.rows.list).filter((row) => ["user", "message"].includes(row.type));
    const items = rows.map(({ type, text }) => ({ role: type === "user" ? "user" : "assistant", content: text }));
    Object.assign(thread, { metadata: old.metadata, chosenEndpoint: old.endpoint });
    thread.seed = items.filter((item) => item.content).slice(-MOST_SEED_ITEMS);
    if (draft) thread.giveBack(draft);
    texts.forEach((text) => thread.send(text));
    if (!texts.length) this.#attempt(thread, () => thread.create("Continued conversation"));
  }

  stay(thread) {
    const texts = thread.queue.takeAll();
    thread.gone = false;
    if (texts.length) thread.giveBack(texts.join("\n"));
    thread.changed();
  }

  #replace(old) {
    old.type("");
    this.threads = this.threads.filter((thread) => thread !== old);
    return this.open(null);
  }

  async #attempt(thread, work) {
    try {
      await work();
    } catch (error) {
      thread.problem = error;
    }
    await this.refresh();
  }

  #thread(id) {
    let thread = this.threads.find((each) => each.id === id);
    if (!thread) {
      thread = new Thread({ api: this.api, connection: this.connection, onChange: (it) => this.#changed(it) }, id);
      this.threads.push(thread);
    }
    return thread;
  }

  #changed(thread) {
    const turn = thread.liveTurn;
    const activity = [turn?.id, turn?.status.state, turn?.status.stalled_since, thread.id, thread.queue.entries.length];
    const before = this.#activity.get(thread);
    this.#activity.set(thread, activity);
    if (before?.some((value, index) => value !== activity[index])) {
      save("desk", { queued: this.threads.filter((each) => each.queue.entries.length).map((each) => each.id) });
      // The list should not lag behind what this tab can see for itself.
      this.roster.refresh().then(this.onChange);
    }
    this.onChange();
  }
}
