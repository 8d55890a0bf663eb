// One turn, as a fold of its events and of the Responses that the proxy gives for it.

import { Rows } from "./rows.js";

const TERMINAL = ["response.completed", "response.incomplete", "response.failed"];
const DELTAS = {
  "response.output_text.delta": "message",
  "response.refusal.delta": "message",
  "response.reasoning_text.delta": "reasoning",
  "response.reasoning_summary_text.delta": "reasoning",
};
const STEER_PROGRESS = { pending: 0, reading: 1, read: 2, withdrawn: 2, returned: 2 };
const VERDICT_WITHIN = 15;

export const hasEnded = (status) => !["queued", "running", "waiting"].includes(status.state);

/** Stop does not wait for the agent, so its word reaches the Response a moment after the end, or never. */
export const awaitsStopVerdict = ({ state, agent_stopped: verdict, ended_at: endedAt }) =>
  state === "cancelled" && verdict === null && Math.abs(Date.now() / 1000 - endedAt) < VERDICT_WITHIN;

export class Turn {
  rows = new Rows();
  /** The Response's `longtask` object, kept up to date by notices. A turn known only from the transcript has ended. */
  status = { state: "completed", pending: [], next_actions: [], never_returned: [], checkpoints: 0, failure: null };
  steers = new Map();
  /** The number of rows before each checkpoint that the stream told of. */
  checkpoints = [];
  /** How often the proxy has picked the agent's stream up again. */
  reattachments = 0;
  /** The agent crashed, and began its run again. */
  agentRestarted = false;
  startedAt = null;
  endpoint = null;
  retry = null;
  cursor = -1;
  heardAt = 0;
  /** The page has stopped waiting for this turn, though the proxy has not said that it ended. */
  closedHere = false;
  /** The proxy has taken this tab's Continue or Resend for it. */
  builtOn = false;
  version = 0;

  constructor(id) {
    this.id = id;
  }

  get ended() {
    return hasEnded(this.status);
  }

  get live() {
    return !this.ended && !this.closedHere;
  }

  get waiting() {
    return this.live && this.status.state === "waiting";
  }

  get running() {
    return this.live && this.status.state === "running";
  }

  /** A turn also waits for a token after a restart, which loses all of them. Then the one in this tab will do. */
  get needsFreshToken() {
    return this.waiting && this.status.credential_refused;
  }

  get silence() {
    return Date.now() - this.heardAt;
  }

  get pendingSteer() {
    return [...this.steers.values()].find((steer) => this.live && steer.state === "pending");
  }

  /** The approvals and questions that wait for an answer. */
  get asks() {
    return this.live ? this.status.pending.filter((ask) => !ask.answer) : [];
  }

  /** The steers that came back unread, and that the agent has not been told since. */
  get missedSteers() {
    const steers = [...this.steers.values()];
    const wasRead = (text, later) => later.some((steer) => steer.state === "read" && steer.text.includes(text));
    return steers.filter(({ state, text }, index) => state === "returned" && !wasRead(text, steers.slice(index)));
  }

  /** Place the checkpoints of a turn whose stream this page did not read. */
  markCheckpoints(segments) {
    const tools = this.rows.list.flatMap((row, position) => (row.type === "tool" ? [position] : []));
    let steps = 0;
    this.checkpoints = [];
    for (const segment of segments) {
      steps = Math.min(steps + (segment.steps ?? 0), tools.length);
      if (segment.outcome === "checkpoint") this.checkpoints.push((tools[steps - 1] ?? 0) + 1);
    }
    this.version += 1;
  }

  toolState(row) {
    if (row.output !== undefined) return "done";
    if (row.approved === false) return "denied";
    const unapproved = row.asks && !row.approved;
    const mayHaveRun = row.leftBehind || this.status.never_returned.some((id) => this.rows.call(id) === row);
    if (row.approved && this.status.failure && !mayHaveRun) return "approved, not run";
    if (!this.live || row.leftBehind) return unapproved ? "not approved" : "never returned";
    if (row.approved && this.waiting) return "approved";
    return unapproved || this.waiting ? "waiting" : "running";
  }

  /** Take in a Response that was asked for when the cursor stood at `askedAt`. Later events know better than it. */
  adopt(response, askedAt = this.cursor) {
    const { longtask } = response;
    const isFinal = longtask.ended_at !== null;
    this.status.agent_stopped = longtask.agent_stopped ?? this.status.agent_stopped ?? null;
    if (this.ended && this.startedAt !== null) return;
    if (this.startedAt === null) this.heardAt = Date.now();
    this.startedAt = response.created_at;
    this.endpoint = response.model;
    this.closedHere = false;
    if (isFinal || askedAt === this.cursor) this.#set(longtask);
    if (isFinal) response.output.forEach((item) => this.rows.finished(item));
    longtask.steering.forEach((steer) => this.noteSteer(steer));
    this.version += 1;
  }

  closeHere() {
    this.closedHere = !this.ended;
    this.version += 1;
  }

  fromTranscript(item) {
    const { type, failure, never_returned } = item;
    if (type === "longtask_failure") Object.assign(this.status, { failure, never_returned });
    this.rows.fromTranscript(item);
    this.version += 1;
  }

  /**
   * Replies and replayed notices arrive in any order, so a steer only ever moves forward.
   * It is `deferred` if the agent could not be stopped for it after all.
   */
  noteSteer({ id, text, state, at }) {
    const known = this.steers.get(id);
    const progress = known ? STEER_PROGRESS[state] - STEER_PROGRESS[known.state] || text.length - known.text.length : 1;
    if (progress > 0) this.steers.set(id, { id, text, state, at });
    else if (!progress && known.at === "step" && at !== "step") Object.assign(known, { at, deferred: true });
    this.version += 1;
  }

  apply(event) {
    const { type } = event;
    this.cursor = event.sequence_number ?? this.cursor;
    this.heardAt = Date.now();
    this.version += 1;
    if (type === "keepalive" && event.longtask) return this.#notice(event.longtask);
    this.status.stalled_since = this.retry = null;
    if (type in DELTAS) this.rows.grew(event.item_id, DELTAS[type], event.delta);
    else if (type === "response.output_item.added") this.rows.opened(event.item);
    else if (type === "response.mcp_call.in_progress" && event.item) this.rows.revised(event.item);
    else if (type === "response.output_item.done") this.rows.finished(event.item);
    else if (TERMINAL.includes(type)) this.adopt(event.response);
  }

  #notice(notice) {
    if (notice.event.startsWith("steer_")) this.noteSteer(notice);
    switch (notice.event) {
      case "steer_read":
        return this.rows.interjected(notice.id, "steer", notice.text);
      case "recovered":
        return this.rows.interjected(notice.id, "recovery", notice.text);
      case "continued":
        if (notice.reason === "checkpoint") this.checkpoints.push(this.rows.streamed);
        if (notice.reason === "time_limit") this.rows.interjected(notice.id, "recovery", notice.text);
        return this.#set({ stalled_since: null });
      case "reattached":
        this.reattachments += 1;
        this.retry = null;
        return this.#set({ state: "running", waiting_for: null });
      case "agent_restarted":
        this.agentRestarted = true;
        return this.rows.leaveBehind();
      case "hand_off":
        return this.rows.handedOff(notice.agent);
      case "item_revised":
        return this.rows.revised(notice.item);
      case "retrying":
        this.retry = notice;
        return;
      case "stalled":
      case "active":
        return this.#set({ stalled_since: notice.stalled_since ?? null });
      case "waiting": {
        const { waiting_for, pending } = notice;
        return this.#set({ state: "waiting", waiting_for, pending, credential_refused: false });
      }
      case "answered": {
        const pending = this.status.pending.map((ask) =>
          ask.id === notice.id ? { ...ask, answer: notice.answer } : ask,
        );
        const allAnswered = pending.every((ask) => ask.answer);
        return this.#set({ pending, ...(allAnswered && { state: "running", waiting_for: null }) });
      }
      case "resumed":
        return this.#set({ state: "running", waiting_for: null, pending: [] });
    }
  }

  #set(fields) {
    Object.assign(this.status, fields);
    for (const { id, kind, item, answer } of fields.pending ?? []) {
      if (!this.rows.call(id)) this.rows.foretold(item);
      const given = kind === "question" ? { answered: true, output: answer?.text } : { approved: answer?.approve };
      this.rows.update(this.rows.call(id), { isQuestion: kind === "question", ...(answer && given) });
    }
  }
}
