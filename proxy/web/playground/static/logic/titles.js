// What the turns in Activity are about. A list has none of their text, so each one's question is read once.

import { questionAmong } from "./content.js";

const LONGEST = 120;

export class Titles {
  #known = new Map();
  #wanted = [];
  #reading = false;

  constructor(api, onChange) {
    Object.assign(this, { api, onChange });
  }

  of = (turn) => this.#known.get(turn.id) || turn.id;

  /** One at a time, so that a connection stays free for Stop. */
  async read(turns) {
    this.#wanted = turns.filter(({ id }) => !this.#known.has(id));
    if (this.#reading) return;
    this.#reading = true;
    for (let turn; (turn = this.#wanted.shift());) {
      try {
        this.#known.set(turn.id, questionAmong(await this.api.inputsOf(turn.id))?.slice(0, LONGEST));
      } catch (error) {
        if (!error.mayPass) this.#known.set(turn.id, null);
      }
      this.onChange();
    }
    this.#reading = false;
  }
}
