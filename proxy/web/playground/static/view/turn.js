// One turn: its rows, what it asks of the user, and its timeline.

import { answerOf } from "../logic/content.js";
import { askCard, failureBlock } from "./cards.js";
import { arrange, banner, button, copyButton, el, pieces } from "./dom.js";
import { MAKERS } from "./rows.js";
import { Timeline } from "./timeline.js";
import { stopWords } from "./words.js";

// The browser skips whole groups when it lays out and paints, so a frame costs the same in a turn of any length.
const ROWS_IN_A_GROUP = 32;

const note = (text) => text && [text, () => el("p.note", text)];

const warning = (text) => [text, () => banner("warning", text)];

const RESTARTED = "The agent crashed and began again, so it may have run a tool twice.";
const reattached = (count) =>
  `The proxy reattached to the agent${count > 1 ? ` ${count} times` : ""}, and read on from where it was.`;

export class TurnView {
  #groups = el("div");
  #below = el("div.below");
  #asks = el("div.below");
  #timeline = new Timeline();
  #copy = copyButton("Copy the answer", () => answerOf(this.turn.rows.list));
  #raw = button("Raw text", () => this.#toggleRaw(), { style: "quiet", ariaPressed: "false" });
  #foot = el("div.foot", this.#timeline.element, this.#copy, this.#raw);
  #drawn = new Map();
  #version = -1;
  element = el("article.turn", this.#groups, this.#below, this.#foot, this.#asks);

  /** `tools` has the Markdown renderer, the names of the question tools, `toLatest` and `connect`. */
  constructor(thread, turn, tools) {
    Object.assign(this, { thread, turn, tools });
  }

  /** `isTakenUp` if a later turn has gone on with this one's task. */
  draw(isTakenUp) {
    const { thread, turn } = this;
    if (this.#version !== turn.version) this.#drawRows();
    this.#version = turn.version;
    this.#timeline.tick(turn);
    const { failure } = turn.status;
    const { connect } = this.tools;
    const busy = thread.busy || thread.missing;
    const buildOn = (action) => {
      thread.queue.buildOn(turn, action);
      this.tools.toLatest();
    };
    const act = thread.startsTurns && buildOn;
    const factsOf = ({ id }) => [id, thread.answering.isGiving(id), turn.missedSteers];
    pieces(
      this.#asks,
      turn.asks.map((ask) => [factsOf(ask), () => askCard(ask, turn, thread.answering)]),
    );
    const stopped = stopWords(turn.status);
    pieces(this.#below, [
      turn.reattachments && note(reattached(turn.reattachments)),
      turn.agentRestarted && warning(RESTARTED),
      failure && [[failure, busy, isTakenUp], () => failureBlock(failure, { act, busy, connect, isTakenUp })],
      turn.status.agent_stopped === false ? warning(stopped) : note(stopped),
      turn.closedHere && note("Closed on this page. The proxy has not said how it ended."),
    ]);
  }

  #drawRows() {
    const { turn } = this;
    const steps = [];
    const textState = this.#isRaw ? "raw" : null;
    const { commentary } = turn.rows;
    let rearranged = false;
    const elements = turn.rows.list.map((row, position) => {
      const isTool = row.type === "tool";
      const state = isTool ? turn.toolState(row) : textState;
      const isQuestion = isTool && (row.isQuestion || row.answered || this.tools.questionTools.includes(row.name));
      const type = isQuestion ? "question" : row.type;
      if (type === "tool") steps.push({ position, state });
      let drawn = this.#drawn.get(row);
      if (drawn?.type !== type) {
        const [element, update] = MAKERS[type](row, this.tools);
        this.#drawn.set(row, (drawn = { type, element, update }));
        rearranged = true;
      }
      if (drawn.version !== row.version || drawn.state !== state) drawn.update?.(state);
      if (type === "message") drawn.element.classList.toggle("commentary", commentary.has(row));
      drawn.version = row.version;
      drawn.state = state;
      return drawn.element;
    });
    if (rearranged) this.#arrange(elements);
    this.#timeline.count(turn, steps);
    this.#copy.hidden = turn.live || !navigator.clipboard || !answerOf(turn.rows.list);
    this.#raw.hidden = !turn.rows.list.some((row) => row.type === "message" && !row.open);
  }

  #arrange(elements) {
    for (let first = 0; first < elements.length; first += ROWS_IN_A_GROUP) {
      const group = this.#groups.children[first / ROWS_IN_A_GROUP] ?? this.#groups.appendChild(el("div.rows"));
      arrange(group, elements.slice(first, first + ROWS_IN_A_GROUP));
    }
  }

  get #isRaw() {
    return this.#raw.ariaPressed === "true";
  }

  #toggleRaw() {
    this.#raw.ariaPressed = String(!this.#isRaw);
    this.#drawRows();
  }
}
