// Stop. One that the proxy does not confirm is sent again until it does, and blocks the conversation meanwhile.

const WAIT_FOR_ID = 3_000;

export class Stopping {
  #asked = null;
  #blocks;
  #sending = 0;
  #unconfirmedStart = null;

  /** `owed` is the id of a turn whose Stop the proxy has yet to confirm. */
  constructor(thread, owed = null) {
    Object.assign(this, { thread, owed });
    this.#blocks = owed !== null;
  }

  get underWay() {
    const { queue, liveTurn } = this.thread;
    return Boolean(queue.starting?.stopWanted) || this.#asked === liveTurn?.id;
  }

  /** Any end of the turn lifts the block, and so does a newer turn. */
  get blocked() {
    return this.#blocks && this.owed === this.thread.liveTurn?.id;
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
    this.#asked = this.owed = turn.id;
    this.#blocks = false;
    await this.#send(turn);
    if (this.#asked === turn.id) {
      this.#asked = null;
      this.#blocks = this.owed === turn.id;
    }
    thread.changed();
    // Its reply may be all that was lost.
    if (this.blocked) thread.check(turn);
  }

  async sendAgain() {
    const { thread } = this;
    if (!this.owed || this.#sending || !thread.loaded) return;
    const turn = thread.turns.find(({ id }) => id === this.owed);
    if (turn && !turn.ended) await this.#send(turn);
    else this.owed = null;
    thread.changed();
  }

  /** A stopped message whose reply never came may have become a turn. Null ends the watch. */
  watchFor(text) {
    this.#unconfirmedStart = text && { text, turnsBefore: this.thread.turns.length };
  }

  settle(turn) {
    const { thread } = this;
    const start = this.#unconfirmedStart;
    if (!start || turn !== thread.turns[start.turnsBefore] || turn.rows.list[0]?.text !== start.text) return;
    this.#unconfirmedStart = null;
    if (thread.draft === start.text) thread.draft = "";
    if (turn.live) this.cancel(turn);
  }

  /** Needs no network. If the turn is still running, the proxy will say so and the queue will wait for it. */
  unlock() {
    if (this.blocked) this.thread.liveTurn.closeHere();
    this.#blocks = false;
    this.thread.changed();
  }

  async #send(turn) {
    const { thread } = this;
    let error = null;
    this.#sending += 1;
    try {
      thread.told(turn, await thread.api.post(`responses/${turn.id}/cancel`));
    } catch (caught) {
      error = caught;
    }
    this.#sending -= 1;
    // After a 401 the Stop waits for a fresh token.
    if (error?.mayPass || error?.status === 401) return;
    if (this.owed === turn.id) this.owed = null;
    if (error?.status === 404) turn.closeHere();
    else thread.problem = error;
  }
}
