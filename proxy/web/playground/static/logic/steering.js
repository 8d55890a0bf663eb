// Sends, withdraws and edits steers, and sees to it that text which the agent never read comes back.

import { newKey } from "./api.js";

const REMEMBERED = 300;

export class Steering {
  /** Texts that the proxy has yet to accept. */
  sending = [];
  #inOrder = Promise.resolve();

  /** `claims` says, by steer id, what this tab wants done with the text: `keep`, `edit`, `hurry`, or it is `settled`. */
  constructor(thread, claims = []) {
    this.thread = thread;
    this.claims = new Map(claims.slice(-REMEMBERED));
  }

  /** With `at` left out, the route decides when it is read. */
  send(turn, text, at) {
    const entry = { text };
    this.sending.push(entry);
    this.#inOrder = this.#inOrder.then(async () => {
      const key = newKey();
      const post = () => this.thread.api.post(`responses/${turn.id}/steer`, { input: text, at }, { key });
      try {
        const steer = await post().catch((error) => (error.mayPass ? post() : Promise.reject(error)));
        if (!this.claims.has(steer.id)) this.claims.set(steer.id, "keep");
        turn.noteSteer(steer);
      } catch (error) {
        const tooLate = ["turn_not_running", "turn_waiting"].includes(error.code);
        this.thread.giveBack(text, tooLate ? "The turn took no more steers, so your text is back in the box." : null);
        if (!tooLate) this.thread.problem = error;
      }
      this.sending.splice(this.sending.indexOf(entry), 1);
      this.thread.changed();
    });
  }

  withdraw = (turn, steer) => this.#takeBack(turn, steer, "settled");
  edit = (turn, steer) => this.#takeBack(turn, steer, "edit");
  /** A pending steer cannot be changed, so it is withdrawn and sent again with `"at": "step"`. */
  hurry = (turn, steer) => this.#takeBack(turn, steer, "hurry");

  /** Act on the steers that have reached their end, whether a reply or the stream told of it. */
  settle(turn) {
    for (const { id, text, state } of turn.steers.values()) {
      const claim = this.claims.get(id) ?? "settled";
      if (claim === "settled" || state === "pending" || state === "reading") continue;
      this.claims.set(id, "settled");
      if (state === "withdrawn" && claim === "hurry") this.send(turn, text, "step");
      else if (state === "withdrawn" && claim === "edit") this.thread.giveBack(text);
      else if (state === "returned")
        this.thread.giveBack(text, "The agent did not read this, so it is back in the box.");
    }
  }

  /** Steers that no box here will get by itself: another tab sent them, or the page closed their turn. */
  unread(turn) {
    const isUnread = ({ state }) => state === "returned" || (turn.closedHere && state === "pending");
    return [...turn.steers.values()].filter((steer) => isUnread(steer) && this.claims.get(steer.id) !== "settled");
  }

  reclaim(steer) {
    this.claims.set(steer.id, "settled");
    this.thread.giveBack(steer.text);
  }

  async #takeBack(turn, steer, claim) {
    this.claims.set(steer.id, claim);
    this.thread.changed();
    try {
      turn.noteSteer(await this.thread.api.delete(`responses/${turn.id}/steer/${steer.id}`));
    } catch (error) {
      if (claim === "settled") this.claims.set(steer.id, "keep");
      if (error.code === "steering_already_read") this.thread.hint = "The agent already has that message.";
      else this.thread.problem = error;
    }
    this.thread.changed();
  }
}
