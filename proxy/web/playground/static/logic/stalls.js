// Silence: how it is counted, and when the page asks about it by itself.

export const LOOK_EVERY = 30_000;
const CHECK_AFTER = 240_000;
const BETWEEN_CHECKS = 120_000;

export const minutesSince = (unixSeconds) => Math.max(0, Math.floor((Date.now() / 1000 - unixSeconds) / 60));

export class Stalls {
  checking = false;
  /** What the last check found. */
  verdict = null;
  #checkedAt = -Infinity;

  /** `tool` is `{key, name, since}` of the oldest tool that runs. Events have no time, so the page notes its own. */
  constructor(thread, tool = null) {
    Object.assign(this, { thread, tool });
  }

  /** When the silence began, if the proxy suspects a stall. */
  get since() {
    const turn = this.thread.liveTurn;
    return (turn?.running && turn.status.stalled_since) || null;
  }

  /** When the stall or the wait for a tool began. */
  get quietSince() {
    return this.since ?? (this.thread.liveTurn?.running && this.tool ? this.tool.since : null);
  }

  noteTool() {
    const { liveTurn: turn, loaded } = this.thread;
    if (!loaded) return;
    const row = turn?.rows.list.find((each) => each.type === "tool" && turn.toolState(each) === "running");
    if (row?.key === this.tool?.key) return;
    this.tool = row ? { key: row.key, name: row.name, since: Date.now() / 1000 } : null;
  }

  look() {
    const turn = this.thread.liveTurn;
    if (!turn?.running) return;
    const silence = Math.max(turn.silence, this.since ? Date.now() - 1000 * this.since : 0);
    if (silence >= CHECK_AFTER && Date.now() - this.#checkedAt >= BETWEEN_CHECKS) this.check();
  }

  async check() {
    const { thread, quietSince: since } = this;
    if (this.checking || !thread.liveTurn) return;
    this.checking = true;
    this.#checkedAt = Date.now();
    thread.changed();
    const found = await thread.check(thread.liveTurn);
    if (found === "running") thread.following.reconnect();
    this.checking = false;
    this.verdict = { found, since };
    thread.changed();
  }
}
