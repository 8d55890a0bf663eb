// Stop, and the block that follows a Stop which did not reach the proxy.

const WAIT_FOR_ID = 3_000;
const WAIT_FOR_CONFIRMATION = 20_000;

export class Stopping {
  #asked = null;
  #blockedBy = null;

  constructor(thread) {
    this.thread = thread;
  }

  get underWay() {
    return Boolean(this.thread.queue.starting?.stopWanted || this.#asked?.turn.live);
  }

  /** Any end of the turn lifts the block, and so does a newer turn. */
  get blocked() {
    return this.#blockedBy !== null && this.#blockedBy === this.thread.liveTurn;
  }

  stop() {
    const { thread } = this;
    const start = thread.queue.starting;
    if (this.underWay) return;
    if (thread.liveTurn) {
      this.cancel(thread.liveTurn);
    } else if (start) {
      start.stopWanted = true;
      setTimeout(() => {
        if (thread.queue.starting !== start) return;
        thread.queue.abandon();
        thread.hint = "Stopped before the proxy answered.";
        thread.changed();
      }, WAIT_FOR_ID);
    }
    thread.changed();
  }

  async cancel(turn) {
    const { thread } = this;
    const asked = (this.#asked = { turn });
    const giveUp = () => {
      if (this.#asked === asked) this.#asked = null;
      thread.changed();
    };
    const timer = setTimeout(async () => {
      if (turn.live && (await thread.check(turn)) !== "running") turn.closeHere();
      giveUp();
    }, WAIT_FOR_CONFIRMATION);
    try {
      const patience = 3 * WAIT_FOR_CONFIRMATION;
      thread.told(turn, await thread.api.post(`responses/${turn.id}/cancel`, undefined, { patience }));
    } catch (error) {
      // The proxy may have recorded this Stop, so the timer decides.
      if (error.reachedProxy && error.mayPass) return;
      if (!error.reachedProxy) this.#blockedBy = this.#asked === asked ? turn : this.#blockedBy;
      else if (error.status === 404) turn.closeHere();
      else thread.problem = error;
    }
    clearTimeout(timer);
    giveUp();
  }

  /** Needs no network. If the turn is still running, the proxy will say so and the queue will wait for it. */
  unlock() {
    this.#blockedBy?.closeHere();
    this.#blockedBy = null;
    this.thread.changed();
  }
}
