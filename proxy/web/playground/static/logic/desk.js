// Everything that one tab has open: its threads, which of them is on screen, and the clocks that keep them fresh.

import { Activity, ACTIVITY } from "./activity.js";
import { Api, sleep } from "./api.js";
import { Connection } from "./connection.js";
import { isTurnId, LoneTurn } from "./lone.js";
import { Roster } from "./roster.js";
import { forgetAll, load, loadAll, save } from "./saved.js";
import { LOOK_EVERY } from "./stalls.js";
import { storageName, Thread } from "./thread.js";

const REFRESH_EVERY = 3_000;
const REFRESH_EVERY_UNSEEN = 15_000;
const MOST_SEED_ITEMS = 1000;

export class Desk {
  threads = [];
  current = null;
  #visible = true;
  #facts = new WeakMap();

  constructor(connection, onChange) {
    Object.assign(this, { connection, onChange, api: new Api(() => connection.headers()) });
    this.roster = new Roster(this.api, onChange);
    this.activity = new Activity(this.api, onChange);
  }

  /** Whose the conversation on screen is, if it is not the user's own. */
  get otherOwner() {
    const { current, connection, roster } = this;
    const owner = current.turns.findLast((turn) => turn.status.owner)?.status.owner;
    return owner && connection.isAnother(owner) && !roster.entries.some(({ id }) => id === current.id) ? owner : null;
  }

  async start(place, visible) {
    this.#visible = visible;
    this.roster.setWatched(visible);
    // What other conversations have yet to send is still sent after a reload.
    (load("desk").queued ?? []).forEach((each) => this.#thread(each));
    this.goTo(place);
    setInterval(() => this.threads.forEach((thread) => thread.stalls.look()), LOOK_EVERY);
    for (;;) {
      await this.refresh();
      await sleep(this.#visible ? REFRESH_EVERY : REFRESH_EVERY_UNSEEN);
    }
  }

  /** A conversation's or a turn's id, `ACTIVITY`, or null for a new conversation. */
  goTo(place) {
    const { activity } = this;
    activity.shown = place === ACTIVITY;
    if (activity.shown) activity.refresh();
    const thread = activity.shown ? (this.current ?? this.#thread(null)) : this.#thread(place);
    if (thread !== this.current) this.current?.show(false);
    this.current = thread;
    thread.show(this.#visible && !activity.shown);
    this.onChange();
    return thread;
  }

  setVisible(visible) {
    this.#visible = visible;
    this.roster.setWatched(visible);
    this.current.show(visible && !this.activity.shown);
    this.onChange();
    if (visible) this.refresh();
  }

  /** All that was typed in this tab and has reached no agent, also in conversations not opened since a reload. */
  get unsentTexts() {
    const { current, connection } = this;
    const last = current.turns.at(-1);
    // A question that was refused for want of a token is still to be asked.
    const isRefused = connection.isAnonymous && last?.status.failure?.code === "agent_access_denied";
    const refused = isRefused ? last.rows.list.filter((row) => row.kind === "input") : [];
    const textsOf = ({ queue = [], sending = [], answers = [], draft }) => [
      ...[...queue, ...sending, ...answers].map(({ text }) => text),
      draft,
    ];
    const texts = [...refused.map(({ text }) => text), ...loadAll(storageName("")).flatMap(textsOf)];
    return texts.filter((text) => text?.trim());
  }

  /** Leave nothing in the tab for the next user's page but her choices, and these texts. Returns the place to open. */
  handOver(choices, caller, texts) {
    const { connection, current } = this;
    // Somebody who opens a link and only then signs in is still the same person.
    const id = current.turns.length ? null : current.id;
    forgetAll();
    // On a copy, so that this page's queues can never go out with the next user's token.
    new Connection(connection.config).choose({ endpoint: connection.chosen.endpoint, ...choices }, caller);
    save(storageName(id), { draft: texts.join("\n") });
    return this.activity.shown ? ACTIVITY : id;
  }

  /** The network or the credentials have changed. */
  async comeBack() {
    this.refresh();
    if (await this.current.sync()) this.current.following.reconnect();
  }

  async refresh() {
    this.threads.forEach((thread) => thread.stopping.sendAgain());
    // Waited for, so that a slow list is not overtaken by the next request for ever.
    const activity = this.activity.shown && this.#visible && this.activity.refresh();
    if (await this.roster.refresh()) {
      this.threads.forEach((thread) => thread.reached());
      const listed = new Map(this.roster.entries.map((entry) => [entry.id, entry]));
      for (const thread of this.threads.filter((each) => each === this.current || each.hasUnsent)) {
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
    await activity;
  }

  async rename(thread, title) {
    const metadata = { ...thread.metadata, title };
    await this.#attempt(thread, "The proxy did not confirm the new title.", async () => {
      thread.metadata = (await this.api.post(`conversations/${thread.id}`, { metadata })).metadata;
    });
  }

  async delete(thread) {
    thread.deleting = true;
    this.onChange();
    await this.#attempt(thread, "The proxy did not confirm the deletion.", async () => {
      await this.api.delete(`conversations/${thread.id}`).finally(() => (thread.deleting = false));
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
    const roleOf = (type) => (type === "user" ? "user" : "assistant");
    const items = rows.map(({ type, text }) => ({ type: "message", role: roleOf(type), content: text }));
    Object.assign(thread, { metadata: { title: old.metadata.title }, chosenEndpoint: old.endpoint });
    thread.seed = items.filter((item) => item.content).slice(-MOST_SEED_ITEMS);
    if (draft) thread.giveBack(draft);
    texts.forEach((text) => thread.queue.add(text));
    thread.changed();
    if (!texts.length) this.#attempt(thread, null, () => thread.create("Continued conversation"));
  }

  stay(thread) {
    const texts = thread.queue.takeAll();
    thread.gone = false;
    if (texts.length) thread.giveBack(texts.join("\n"));
    thread.changed();
  }

  /** Gives the new conversation. The page goes there only if she is still in the old one. */
  #replace(old) {
    old.type("");
    this.threads = this.threads.filter((thread) => thread !== old);
    if (old !== this.current) return this.#thread(null);
    if (!this.activity.shown) return this.goTo(null);
    return (this.current = this.#thread(null));
  }

  async #attempt(thread, aftermath, work) {
    try {
      thread.problem = thread.hint = null;
      await work();
    } catch (error) {
      // Shown where she is now, which may be another conversation.
      if (thread !== this.current) error.message = `“${thread.metadata.title}” —${error.message}`;
      this.current.fail(error, aftermath);
    }
    await this.refresh();
  }

  #thread(id) {
    let thread = this.threads.find((each) => each.id === id);
    if (!thread) {
      const Kind = isTurnId(id) ? LoneTurn : Thread;
      thread = new Kind({ api: this.api, connection: this.connection, onChange: (it) => this.#changed(it) }, id);
      this.threads.push(thread);
    }
    return thread;
  }

  #changed(thread) {
    const turn = thread.liveTurn;
    const facts = [turn?.id, turn?.status.state, turn?.status.stalled_since, thread.id, thread.hasUnsent];
    const before = this.#facts.get(thread);
    this.#facts.set(thread, facts);
    if (before?.some((value, index) => value !== facts[index])) {
      save("desk", { queued: this.threads.filter((each) => each.hasUnsent).map((each) => each.id) });
      // The list should not lag behind what this tab can see for itself.
      this.roster.refresh().then(this.onChange);
    }
    this.onChange();
  }
}
