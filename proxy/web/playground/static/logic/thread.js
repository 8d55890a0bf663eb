// One conversation: its turns, what the user has typed, and how the page agrees with the proxy on both.

import { Answering } from "./answering.js";
import { newKey, sleep } from "./api.js";
import { Backlog } from "./backlog.js";
import { Following } from "./following.js";
import { Queue } from "./queue.js";
import { forget, load, save } from "./saved.js";
import { Stalls } from "./stalls.js";
import { Steering } from "./steering.js";
import { Stopping } from "./stopping.js";
import { awaitsStopVerdict, Turn } from "./turn.js";

const LIST_MAY_LAG = 10_000;
const BEFORE_SECOND_TRY = 500;
const LONGEST_TITLE = 120;
const TIME_TO_READ = 2_000;

export const storageName = (id) => `thread:${id}`;

export class Thread {
  turns = [];
  metadata = {};
  /** The conversation does not exist. `gone` is true until the user has decided what to do about that. */
  missing = false;
  gone = false;
  deleting = false;
  startsTurns = true;
  problem = null;
  hint = null;
  /** Earlier messages for a conversation that is yet to be created. */
  seed = [];
  chosenEndpoint = null;
  #shown = false;
  #lastItemId = null;
  #lastRead = null;
  #unfinishedId = null;
  #reading = Promise.resolve();
  #lastLive = null;
  #saved = null;
  /** Marks the conversation that an earlier try may have created. */
  #creationKey;

  /** `id` is null until the first message creates the conversation. */
  constructor({ api, connection, onChange }, id) {
    Object.assign(this, { api, connection, onChange, id, loaded: id === null });
    const { draft = "", queue, claims, sending, unstoppable, answers, stop, tool, creation } = load(storageName(id));
    this.#creationKey = creation;
    this.draft = draft;
    this.queue = new Queue(this, queue);
    this.backlog = new Backlog(this);
    this.steering = new Steering(this, claims, sending, unstoppable);
    this.answering = new Answering(this, answers);
    this.stopping = new Stopping(this, stop);
    this.stalls = new Stalls(this, tool);
    this.following = new Following(this);
  }

  get liveTurn() {
    const turn = this.turns.at(-1);
    return turn?.live ? turn : null;
  }

  get busy() {
    return Boolean(this.liveTurn || this.queue.starting);
  }

  /** Whether a message, a steer or a Stop has yet to reach the proxy. */
  get hasUnsent() {
    return Boolean(this.queue.entries.length || this.steering.sending.length || this.stopping.owed);
  }

  get endpoint() {
    return (
      this.liveTurn?.endpoint ?? this.chosenEndpoint ?? this.turns.at(-1)?.endpoint ?? this.connection.chosen.endpoint
    );
  }

  /** What text typed now does: `answer`, `steer`, `queue` or `send`. Null if it can do nothing here. */
  get mode() {
    const isStopping = this.stopping.underWay || this.stopping.blocked;
    if (!isStopping && this.answering.question) return "answer";
    if (!isStopping && (this.liveTurn?.running || this.queue.opening)) return "steer";
    if (!this.startsTurns) return null;
    return this.busy || this.backlog.queued.length ? "queue" : "send";
  }

  /** Only the thread on screen holds a stream, because a browser allows six connections to a host over all its tabs. */
  show(shown) {
    if (shown === this.#shown) return;
    this.#shown = false;
    this.changed();
    this.#shown = shown;
    if (shown) this.sync();
  }

  /** Every change ends here, and here its consequences are drawn. */
  changed() {
    const live = this.liveTurn;
    if (this.#lastLive !== live) this.queue.resume();
    // The proxy now begins the next queued turn, or drops them all.
    if (this.#lastLive && !live && this.backlog.queued.length) sleep(BEFORE_SECOND_TRY).then(() => this.sync());
    this.#lastLive = live;
    this.following.set(this.#shown ? live : null);
    for (const part of [this.steering, this.answering, this.stopping]) this.turns.forEach((turn) => part.settle(turn));
    this.stalls.noteTool();
    this.steering.sendNext();
    this.queue.sendNext();
    this.#save();
    this.onChange(this);
  }

  type(text) {
    this.draft = text;
    this.hint = null;
    this.changed();
  }

  send(text, at) {
    const { mode, liveTurn } = this;
    this.hint = this.problem = null;
    if (mode === "answer") this.answering.reply(text);
    else if (mode !== "steer") this.queue.add(text);
    else if (this.queue.opening && !liveTurn?.running) this.queue.correct(text, at);
    else this.steering.send(liveTurn, text, at);
    this.changed();
  }

  giveBack(text, hint = null) {
    this.draft = this.draft.trim() ? `${text}\n${this.draft}` : text;
    this.hint = hint;
    this.changed();
  }

  /** Show an error. `aftermath` is what still holds of it once the proxy answers again. */
  fail(error, aftermath = null) {
    this.problem = Object.assign(error, { aftermath });
    this.changed();
  }

  /** A later request has worked. A queue's error stays until its own next try. */
  reached() {
    const { problem } = this;
    if (!problem?.mayPass || this.queue.entries.length || Date.now() - problem.at < TIME_TO_READ) return;
    Object.assign(this, { problem: null, hint: problem.aftermath ?? this.hint });
  }

  async create(firstMessage) {
    if (this.id) return;
    const title = this.metadata.title ?? [...firstMessage.trim().replace(/\s+/g, " ")].slice(0, LONGEST_TITLE).join("");
    const made = this.#creationKey && (await this.#madeBefore());
    const metadata = { title, key: (this.#creationKey ??= newKey()) };
    this.#save();
    let created = made || (await this.api.post("conversations", { metadata, items: this.seed }));
    if (created.metadata.title !== title) created = await this.api.post(`conversations/${created.id}`, { metadata });
    if (this.id) return;
    this.#creationKey = undefined;
    forget(storageName(null));
    Object.assign(this, { id: created.id, metadata: created.metadata });
    this.#saved = null;
    if (this.seed.length) await this.readTranscript();
    this.changed();
  }

  /** The proxy has accepted a turn from this tab. */
  started(response, text) {
    const turn = this.#turn(response.id, this.turns.length);
    if (text) turn.rows.openWith(text);
    this.missing = false;
    this.told(turn, response, -1);
    this.readTranscript().catch(() => {});
    return turn;
  }

  /** Take in a Response. If it brings news of an end, the stream was behind, and the transcript has what is missing. */
  told(turn, response, askedAt) {
    const wasUnfinished = !turn.ended;
    turn.adopt(response, askedAt);
    if (wasUnfinished && turn.ended) this.readTranscript().catch(() => {});
    this.changed();
  }

  /** Ask for a turn's status. Resolves to `running` (or waiting), `ended`, `unknown` or `no answer`. */
  async check(turn) {
    const askedAt = turn.cursor;
    try {
      this.told(turn, await this.api.get(`responses/${turn.id}`), askedAt);
      return turn.ended ? "ended" : "running";
    } catch (error) {
      if (error.code !== "response_not_found") return "no answer";
      turn.closeHere();
      this.changed();
      return "unknown";
    }
  }

  /** Read what the transcript lacks of an old turn: its times, and where its checkpoints were. */
  async fillIn(turn) {
    if (!turn.startedAt) await this.check(turn);
    if (!turn.ended || turn.checkpoints.length >= turn.status.checkpoints) return;
    const segments = await this.api.get(`responses/${turn.id}/segments`).catch(() => null);
    if (segments) turn.markCheckpoints(segments.data);
    this.onChange(this);
  }

  /** Take the proxy's word for which turn is current, and catch up with it. Resolves to whether that worked. */
  async sync() {
    if (!this.id) return true;
    let worked = false;
    try {
      const { version } = this.backlog;
      const read = () => this.api.get(`conversations/${this.id}`);
      const conversation = await read().catch((error) =>
        error.status === 404 ? sleep(BEFORE_SECOND_TRY).then(read) : Promise.reject(error),
      );
      Object.assign(this, { metadata: conversation.metadata, missing: false, gone: false });
      const { state, last_response_id: lastId, queued } = conversation.longtask;
      this.#unfinishedId = state === "idle" ? null : lastId;
      await this.readTranscript();
      const current = this.turns.findLast((turn) => turn.id);
      const unsure = this.turns.filter((turn) => turn.live || (turn === current && (!turn.ended || !turn.startedAt)));
      worked = !(await Promise.all(unsure.map((turn) => this.check(turn)))).includes("no answer");
      await this.backlog.update(queued, version);
      if (worked && !this.loaded) Object.assign(this, { loaded: true, problem: null });
      this.stopping.sendAgain();
    } catch (error) {
      if (error.code === "conversation_not_found") this.lose();
      else if (!this.loaded || !error.mayPass) this.problem = error;
    }
    this.changed();
    return worked;
  }

  /** The conversation list's word on this conversation, which may be older than what the stream has said. */
  listed({ metadata, longtask: { state, last_response_id: lastId, queued } }) {
    const [live, last] = [this.liveTurn, this.turns.at(-1)];
    this.metadata = metadata;
    if (this.queue.starting) return;
    const isBehind = (lastId && !this.turns.some((turn) => turn.id === lastId)) || this.backlog.differsFrom(queued);
    if (!this.loaded || this.missing || isBehind) {
      this.sync();
    } else if (live) {
      const here = live.waiting ? "waiting" : live.status.stalled_since ? "stalled" : "working";
      // Only the status says why a turn waits for a token. Asking for it also lends the turn this tab's.
      const mayNeedToken = live.status.waiting_for === "credential" && !live.needsFreshToken;
      if (mayNeedToken || (state !== here && live.silence >= LIST_MAY_LAG)) this.check(live);
    } else if (lastId && (state !== "idle" || last.closedHere || awaitsStopVerdict(last.status))) {
      this.check(this.turns.findLast((turn) => turn.id === lastId));
    }
    this.queue.resume();
    this.changed();
  }

  lose() {
    this.liveTurn?.closeHere();
    Object.assign(this, { missing: true, gone: true, loaded: true });
  }

  async #madeBefore() {
    const { data } = await this.api.list("conversations", 1, { mine: true });
    return data.find(({ metadata }) => metadata.key === this.#creationKey);
  }

  /** The turn with this id, made at `position` if it is new. Items that belong to no turn get one with a null id. */
  #turn(id, position) {
    const known = id ? this.turns.findLast((turn) => turn.id === id) : this.turns[position - 1];
    if (known?.id === id) return known;
    const turn = new Turn(id);
    if (id && id === this.#unfinishedId) turn.status.state = "running";
    this.turns.splice(position, 0, turn);
    return turn;
  }

  /** Reads on from the last item read. One read at a time, so that items arrive in their order. */
  readTranscript() {
    const read = async () => {
      for (let more = true; more;) {
        const query = { order: "asc", limit: 100, ...(this.#lastItemId && { after: this.#lastItemId }) };
        const page = await this.api.get(`conversations/${this.id}/items`, query).catch((error) => {
          // Another app may have deleted the item to read on from.
          if (error.status === 400) this.#lastItemId = null;
          throw error;
        });
        for (const item of page.data) {
          this.#lastRead = this.#turn(item.longtask.response_id, this.turns.lastIndexOf(this.#lastRead) + 1);
          this.#lastRead.fromTranscript(item);
        }
        this.#lastItemId = page.last_id ?? this.#lastItemId;
        more = page.has_more;
      }
      this.onChange(this);
    };
    return (this.#reading = this.#reading.then(read, read));
  }

  #save() {
    const { draft, queue, steering, answering, stopping } = this;
    const state = {
      draft,
      queue: queue.entries,
      claims: [...steering.claims],
      sending: steering.sending,
      unstoppable: steering.unstoppable,
      answers: answering.drafts,
      stop: stopping.owed,
      tool: this.stalls.tool,
      creation: this.#creationKey,
    };
    const serialised = JSON.stringify(state);
    if (serialised !== this.#saved) save(storageName(this.id), state);
    this.#saved = serialised;
  }
}
