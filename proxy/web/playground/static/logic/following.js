// Follows a conversation's live turn by cursor, and comes back after a lost connection.

import { sleep } from "./api.js";

const FIRST_PAUSE = 500;
const LONGEST_PAUSE = 10_000;

export class Following {
  lost = false;
  #turn = null;
  #abort = null;

  constructor(thread) {
    this.thread = thread;
  }

  /** Follow this turn, or none. */
  set(turn) {
    if (turn === this.#turn) return;
    this.#abort?.abort();
    this.#turn = turn;
    this.#abort = new AbortController();
    this.lost = false;
    if (turn) this.#follow(turn, this.#abort.signal);
  }

  /** A connection that died without a word looks just like a silent agent. */
  reconnect() {
    const turn = this.#turn;
    this.set(null);
    this.set(turn);
  }

  async #follow(turn, signal) {
    const { thread } = this;
    for (let pause = FIRST_PAUSE; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
      try {
        for await (const events of thread.api.events(turn.id, turn.cursor, signal)) {
          if (signal.aborted) return;
          if (events.length) pause = FIRST_PAUSE;
          events.forEach((event) => turn.apply(event));
          thread.changed();
        }
      } catch {
        // Whatever broke the stream, the status says what to do next.
      }
      if (signal.aborted) return;
      this.lost = true;
      thread.changed();
      await sleep(pause);
      if (!signal.aborted && (await thread.sync())) this.lost = false;
      thread.changed();
    }
  }
}
