// Sends, withdraws and edits steers, and sees to it that text which the agent never read comes back.

import { newKey, sleep } from "./api.js";

const REMEMBERED = 300;
const TRIES = 2;
const WHILE_UNREACHABLE = 2_000;
const SETTLED = { wants: "settled" };

/** The turn's steers that hold this text, each as often as it does. The proxy joins texts with a line break. */
const holdersOf = (turn, text) =>
  [...turn.steers.values()].flatMap((steer) => {
    const spaced = (each) => `\n${each.replaceAll("\n", "\n\n")}\n`;
    return Array(spaced(steer.text).split(spaced(text)).length - 1).fill(steer);
  });

export class Steering {
  #delivering = false;
  #takingBack = new Set();

  /**
   * `claims` says, by steer id, what this tab `wants` done with the text: `keep`, `edit`, `hurry` or `withdraw`. Then
   * it is `settled`, or `offered` for the box. To take a steer back, a claim has the `length` of the text that she saw.
   * `sending` has the texts that the proxy has yet to accept, each with a key to send it again.
   * `unstoppable` is an endpoint whose agent has shown that it cannot be stopped after a step.
   */
  constructor(thread, claims = [], sending = [], unstoppable = null) {
    Object.assign(this, { thread, claims: new Map(claims.slice(-REMEMBERED)), sending, unstoppable });
  }

  get canHurry() {
    return this.unstoppable !== this.thread.endpoint;
  }

  /** With `at` left out, the route decides when it is read. */
  send(turn, text, at) {
    this.sending.push({ turnId: turn.id, text, at, key: newKey() });
  }

  /** One at a time, so that they arrive in their order. */
  async sendNext() {
    const { thread } = this;
    const [next] = this.sending;
    if (!next || this.#delivering || !thread.loaded) return;
    this.#delivering = true;
    const turn = thread.turns.find(({ id }) => id === next.turnId);
    try {
      const steer = await this.#deliver(turn, next);
      if (!this.claims.has(steer.id)) this.claims.set(steer.id, { wants: "keep" });
      if (next.at === "step" && steer.at !== "step") this.unstoppable = turn?.endpoint ?? null;
      turn?.noteSteer(steer);
    } catch (error) {
      const tooLate = ["turn_not_running", "turn_waiting"].includes(error.code);
      thread.giveBack(next.text, tooLate ? "The turn took no more steers, so your text is back in the box." : null);
      if (!tooLate) thread.fail(error, "Your steer did not arrive, so it is back in the box.");
    }
    this.sending.shift();
    this.#delivering = false;
    thread.changed();
  }

  isTakingBack = (steer) => this.#takingBack.has(steer.id);
  withdraw = (turn, steer) => this.#takeBack(turn, steer, "withdraw");
  edit = (turn, steer) => this.#takeBack(turn, steer, "edit");
  /** A pending steer cannot be changed, so it is withdrawn and sent again with `"at": "step"`. */
  hurry = (turn, steer) => this.#takeBack(turn, steer, "hurry");

  /** Act on the steers that have reached their end, whether a reply or the stream told of it. */
  settle(turn) {
    for (const steer of turn.steers.values()) {
      const { id, text, state } = steer;
      const claim = this.claims.get(id) ?? SETTLED;
      if (["settled", "offered"].includes(claim.wants) || state === "pending" || state === "reading") continue;
      this.claims.set(id, SETTLED);
      if (state === "withdrawn") this.#withdrawn(turn, steer, claim);
      if (state === "returned") this.thread.giveBack(text, "The agent did not read this, so it is back in the box.");
    }
  }

  /** Steers that no box here will get by itself: withdrawn here, sent by another tab, or in a turn closed here. */
  unread(turn) {
    return [...turn.steers.values()].flatMap((steer) => {
      const { state, text } = steer;
      const { wants, length } = this.claims.get(steer.id) ?? {};
      if (state === "withdrawn") return wants === "offered" ? { ...steer, text: text.slice(0, length) } : [];
      return wants !== "settled" && (state === "returned" || (turn.closedHere && state === "pending")) ? steer : [];
    });
  }

  reclaim(steer) {
    if (this.claims.get(steer.id)?.wants === "settled") return;
    this.claims.set(steer.id, SETTLED);
    this.thread.giveBack(steer.text);
  }

  /** Text that joined the steer after she pressed was not hers to take back, so it is sent again. */
  #withdrawn(turn, { id, text, at }, { wants, length = text.length }) {
    if (wants === "hurry") return this.send(turn, text, "step");
    if (text.length > length) this.send(turn, text.slice(length + 1), at);
    if (wants === "edit") this.thread.giveBack(text.slice(0, length));
    if (wants === "withdraw") this.claims.set(id, { wants: "offered", length });
  }

  /** A lost reply says nothing of the request. So this fails only once the proxy has shown that it lacks the text. */
  async #deliver(turn, entry) {
    const { turnId, text, at, key } = entry;
    if (turn) entry.heldBefore ??= holdersOf(turn, text).length;
    for (let tries = 1; ; tries += 1) {
      try {
        return await this.thread.api.post(`responses/${turnId}/steer`, { input: text, at }, { key });
      } catch (error) {
        if (!error.mayPass || !turn) throw error;
        const found = await this.thread.check(turn);
        const steer = holdersOf(turn, text)[entry.heldBefore];
        if (steer) return steer;
        if (found === "no answer") await sleep(WHILE_UNREACHABLE);
        else if (tries >= TRIES) throw error;
      }
    }
  }

  async #takeBack(turn, steer, wants) {
    const { thread } = this;
    if (this.isTakingBack(steer)) return;
    this.#takingBack.add(steer.id);
    this.claims.set(steer.id, { wants, length: steer.text.length });
    thread.changed();
    try {
      turn.noteSteer(await thread.api.delete(`responses/${turn.id}/steer/${steer.id}`));
    } catch (error) {
      if (error.code === "steering_already_read") thread.hint = "The agent already has that message.";
      else thread.fail(error, "The proxy did not confirm that the steer was taken back.");
    }
    this.#takingBack.delete(steer.id);
    thread.changed();
  }
}
