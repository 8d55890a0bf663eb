// A turn's steps, checkpoints and elapsed time, in one line.

import { counted, el, pieces, setText } from "./dom.js";

const MOST_MARKS = 24;

function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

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
      .map((mark, index) => [[index, mark], () => el(`i.${mark.state.split(" ")[0]}`)]);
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
