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

  constructor(thread) {
    this.thread = thread;
  }

  /** When the silence began, if the proxy suspects a stall. */
  get since() {
    const turn = this.thread.liveTurn;
    return (turn?.running && turn.status.stalled_since) || null;
  }

  look() {
    const turn = this.thread.liveTurn;
    if (!turn?.running) return;
    const silence = Math.max(turn.silence, this.since ? Date.now() - 1000 * this.since : 0);
    if (silence >= CHECK_AFTER && Date.now() - this.#checkedAt >= BETWEEN_CHECKS) this.check();
  }

  async check() {
    const { thread, since } = this;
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
