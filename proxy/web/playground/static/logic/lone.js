// One turn, opened by its id. Another app began it and goes on from it, so here it is only read, answered or stopped.

import { questionAmong } from "./content.js";
import { Thread } from "./thread.js";
import { Turn } from "./turn.js";

export const isTurnId = (id) => Boolean(id?.startsWith("resp_"));

export class LoneTurn extends Thread {
  startsTurns = false;
  /** The id of the turn's conversation, if it has one. */
  conversationId = null;

  async sync() {
    const [turn = new Turn(this.id)] = this.turns;
    const askedAt = turn.cursor;
    if (turn.startedAt && turn.ended) return true;
    let worked = false;
    try {
      const response = await this.api.get(`responses/${this.id}`);
      const inputs = this.loaded && !this.missing ? null : await this.api.inputsOf(this.id);
      // Another call may have loaded it meanwhile.
      if (this.turns.length && this.turns[0] !== turn) return true;
      if (inputs) this.#load(turn, response, inputs);
      turn.adopt(response, askedAt);
      inputs?.filter((item) => item.longtask.kind === "answer").forEach((item) => turn.rows.revised(item));
      this.stopping.sendAgain();
      worked = true;
    } catch (error) {
      if (error.code === "response_not_found") this.lose();
      else if (!this.loaded || !error.mayPass) this.problem = error;
    }
    this.changed();
    return worked;
  }

  /** The stream and the Response hold all that there is. */
  async readTranscript() {}

  #load(turn, response, inputs) {
    const question = questionAmong(inputs);
    if (question) turn.rows.openWith(question);
    this.turns = [turn];
    this.metadata = { title: question?.slice(0, 120) || this.id };
    this.conversationId = response.conversation?.id;
    Object.assign(this, { loaded: true, missing: false, gone: false, problem: null });
  }
}
