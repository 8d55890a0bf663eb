// The turn that is open in Activity: how it stands, its segments on a time axis, and Stop.

import { hasEnded } from "../logic/turn.js";
import { askAbout, banner, button, byId, copyButton, el, pieces, setText } from "./dom.js";
import { counted, duration, quoted, stopWords } from "./words.js";

const REASONS = {
  start: "The question",
  checkpoint: "After a checkpoint",
  end: "A steer, at the end",
  step: "A steer, after a step",
  answers: "The user's answers",
  held_back: "A message that came with an approval",
  recovery: "After a broken step",
  time_limit: "After the time limit",
};
// Any other outcome is the code of a failure.
const OUTCOMES = {
  completed: "finished",
  checkpoint: "reached a checkpoint",
  steered: "cut for a steer",
  cancelled: "stopped",
  unsent: "not sent",
};

const joined = (...facts) => facts.filter(Boolean).join(" · ");
const clock = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function copyable(name, id) {
  const copy = copyButton(`Copy the ${name.toLowerCase()} ${id}`, () => id);
  return id && el("p.copyable", el("span", name), el("code", id), copy);
}

function segment({ index, reason, outcome, status, attempts, restarts, steps, usage, detail, ...ids }) {
  const isBroken = outcome && !(outcome in OUTCOMES);
  const facts = joined(
    OUTCOMES[outcome] ?? outcome,
    status && status !== 200 && `HTTP ${status}`,
    attempts > 1 && counted(attempts, "attempt"),
    restarts && `${counted(restarts, "restart")} of the agent`,
    steps && counted(steps, "step"),
    usage && counted((usage.input_tokens ?? 0) + (usage.output_tokens ?? 0), "token"),
  );
  return el(
    "li",
    el("p", el("strong", `${index}. ${REASONS[reason] ?? "Not recorded"}`), el("span.took"), el("span", facts)),
    el("div.axis", el(`i.${outcome ? (isBroken ? "broken" : "over") : "open"}`)),
    detail && el("p.why", detail),
    isBroken && !ids.request_id && el("p.note", "The agent gave no request id."),
    copyable("Request id", ids.request_id),
    copyable("Trace id", ids.trace_id),
  );
}

function failureOf({ failure, state }) {
  if (!failure || state === "cancelled") return null;
  return el("p", failure.message, " ", el("span.note", failure.detail));
}

export class Details {
  #facts = el("p.note");
  #standing = el("div");
  #segments = el("ol.segments", { ariaLabel: "Segments" });
  #actions = el("div.actions");
  #element = el("div.details", this.#actions, this.#facts, this.#standing, this.#segments);

  constructor(desk) {
    this.desk = desk;
  }

  /** Returns the element. */
  draw(opened, name) {
    const { turn, segments, error, stopping, stopError } = opened;
    const { connection } = this.desk;
    const { id, longtask: status, conversation } = turn;
    const until = status.ended_at ?? Date.now() / 1000;
    const took = `${hasEnded(status) ? "took" : "so far"} ${duration(until - turn.created_at)}`;
    setText(this.#facts, joined(`Started ${clock(turn.created_at)}`, took, turn.model));
    const stopped = stopWords(status);
    const unconfirmed = stopError && !hasEnded(status) && `Stop was not confirmed. ${connection.explain(stopError)}`;
    const trouble = unconfirmed || (error && connection.explain(error));
    pieces(this.#standing, [
      [id, () => copyable("Turn id", id)],
      failureOf(status) && [status.failure, () => failureOf(status)],
      stopped && [stopped, () => el("p", stopped)],
      trouble && [trouble, () => banner("warning", trouble)],
    ]);
    this.#drawSegments(segments ?? [], until);
    const mayStop = !hasEnded(status) && (connection.caller.role !== "admin" || !connection.isAnother(status.owner));
    const stop = () =>
      button(stopping ? "Stopping…" : "Stop this turn", () => this.#confirm(opened, name), {
        style: "danger",
        disabled: stopping,
      });
    const place = conversation?.id ?? id;
    pieces(this.#actions, [
      [place, () => el("a.button", { href: `#${place}` }, conversation ? "Open the conversation" : "Open the turn")],
      mayStop && [[id, name, stopping], stop],
    ]);
    return this.#element;
  }

  /** The clock moves bars and times in place, so that a Copy button keeps its focus. */
  #drawSegments(segments, until) {
    pieces(
      this.#segments,
      segments.map((each) => [each, () => segment(each)]),
    );
    const from = segments.find((each) => each.started_at)?.started_at;
    const share = (seconds) => `${(100 * seconds) / Math.max(until - from, 0.001)}%`;
    for (const [position, { started_at: start, ended_at: end }] of segments.entries()) {
      if (!start) continue;
      const [row, seconds] = [this.#segments.children[position], Math.max(0, (end ?? until) - start)];
      setText(row.querySelector(".took"), seconds < 10 && end ? `${seconds.toFixed(1)} s` : duration(seconds));
      Object.assign(row.querySelector(".axis i").style, { marginLeft: share(start - from), width: share(seconds) });
    }
  }

  #confirm({ turn }, name) {
    const { owner, route } = turn.longtask;
    askAbout(byId("stopping"), `${quoted(name)}, ${owner}'s turn on ${route}`, () => this.desk.activity.stop(turn));
  }
}
