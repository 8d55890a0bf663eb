// A turn's steps, checkpoints and elapsed time, in one line.

import { el, pieces, setText } from "./dom.js";
import { counted, duration } from "./words.js";

const MOST_MARKS = 24;

export class Timeline {
  #marks = el("span.marks", { ariaHidden: "true" });
  #text = el("span.figures");
  #counts = [];
  element = el("span.timeline", this.#marks, this.#text);

  /** `steps` has the position and state of each tool row. */
  count(turn, steps) {
    const checkpoints = turn.checkpoints.map((position) => ({ position: position - 0.5, state: "checkpoint" }));
    const marks = [...steps.slice(-MOST_MARKS), ...checkpoints.slice(-MOST_MARKS)].sort(
      (a, b) => a.position - b.position,
    );
    const shown = marks
      .slice(-MOST_MARKS)
      .map((mark, index) => [[index, mark], () => el(`i.${mark.state.replace(/\W+/g, "-")}`)]);
    pieces(this.#marks, shown);
    const passed = Math.max(turn.checkpoints.length, turn.status.checkpoints);
    this.#counts = [steps.length && counted(steps.length, "step"), passed && counted(passed, "checkpoint")];
  }

  tick(turn) {
    const until = turn.live ? Date.now() / 1000 : turn.status.ended_at;
    const elapsed = turn.startedAt && until && duration(until - turn.startedAt);
    setText(this.#text, [...this.#counts, elapsed].filter(Boolean).join(" · "));
  }
}
