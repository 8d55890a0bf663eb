// The transcript. It follows the newest text for as long as the reader stays at its end, and otherwise never moves.

import { takenUp } from "../logic/tasks.js";
import { arrange, button, byId, el, pieces, restFocus } from "./dom.js";
import { Markdown } from "./markdown.js";
import { tail } from "./tail.js";
import { TurnView } from "./turn.js";

const NEAR_THE_END = 24;
const OUT_OF_SIGHT = {
  steer: "Your steer stands at the end of the turn.",
  answer: "Your answer stands at the end of the turn.",
  queue: "Your message is queued at the end.",
};

export class Feed {
  #scroller = byId("scroller");
  #thread = null;
  #views = new Map();
  #turnOf = new WeakMap();
  #atEnd = true;
  #top = 0;

  /** `onMoved` is called when rows have moved between two drawings. */
  constructor(desk, dialog, onMoved) {
    Object.assign(this, { desk, dialog });
    const questionTools = desk.connection.config.question_tools;
    const [toLatest, connect] = [() => this.toLatest(), () => dialog.open()];
    this.tools = { markdown: new Markdown(desk.api), questionTools, toLatest, connect };
    this.#scroller.addEventListener("scroll", () => this.#noteScroll(), { passive: true });
    byId("latest").onclick = () => {
      this.toLatest();
      restFocus();
    };
    const sizes = new ResizeObserver(() => {
      this.keepAtEnd();
      onMoved();
    });
    [byId("feed"), this.#scroller].forEach((element) => sizes.observe(element));
    // An old turn's times are not in the transcript, so they are fetched when it comes into view.
    this.sightings = new IntersectionObserver((seen) => {
      for (const { target } of seen.filter((each) => each.isIntersecting)) {
        const { thread, turn } = this.#turnOf.get(target);
        this.sightings.unobserve(target);
        if (turn.id) thread.fillIn(turn);
      }
    });
  }

  toLatest() {
    this.#atEnd = true;
    this.keepAtEnd();
  }

  /** Send this text, or else the box's. */
  send(text, at) {
    const thread = this.desk.current;
    const { draft, mode } = thread;
    if (!thread.endpoint) return this.dialog.open();
    if (!thread.busy) this.toLatest();
    if (!text) thread.type("");
    thread.send(text ?? draft, at);
    // A reader who has scrolled up stays there, and still learns where her text went.
    if (!this.#atEnd) thread.hint ??= OUT_OF_SIGHT[mode];
  }

  draw(thread) {
    this.#noteScroll();
    if (thread !== this.#thread) {
      this.#thread = thread;
      this.#views.clear();
      this.sightings.disconnect();
      ["welcome", "tail"].forEach((id) => pieces(byId(id), []));
      this.#atEnd = true;
    }
    const turns = thread.loaded ? thread.turns : [];
    const views = turns.map((turn) => this.#views.get(turn) ?? this.#add(thread, turn));
    arrange(
      byId("turns"),
      views.map((view) => view.element),
    );
    const taken = takenUp(turns);
    views.forEach((view) => view.draw(taken.has(view.turn)));
    const isEmpty = thread.loaded && !thread.missing && !turns.length && !thread.queue.entries.length;
    pieces(byId("welcome"), [
      isEmpty && ["welcome", () => this.#welcome()],
      !thread.loaded && !thread.problem && ["loading", () => el("p.note", "Loading…")],
    ]);
    pieces(
      byId("tail"),
      tail(thread, this.desk.connection, (text) => this.#pick(text)),
    );
  }

  /** A suggestion or a prompt. Its button is there until the next frame, and may be pressed again. */
  #pick(text) {
    const { busy, queue } = this.desk.current;
    if (!busy && !queue.entries.length) this.send(text);
  }

  #add(thread, turn) {
    const view = new TurnView(thread, turn, this.tools);
    this.#views.set(turn, view);
    this.#turnOf.set(view.element, view);
    this.sightings.observe(view.element);
    return view;
  }

  #welcome() {
    const offer = ({ title, prompt }) => button([el("strong", title), el("span", prompt)], () => this.#pick(prompt));
    return el(
      "div.welcome",
      el("h2", "What should the agent work on?"),
      el(
        "p",
        "A long task comes back as one answer. Steer it as it works, stop it, or close the tab and return later.",
      ),
      el("div.prompts", this.desk.connection.config.prompts.map(offer)),
    );
  }

  /** Growing text also leaves the end behind, so only a move upwards counts as leaving it. */
  #noteScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const gap = scrollHeight - clientHeight - scrollTop;
    if (scrollTop < this.#top && gap > 2) this.#atEnd = false;
    else if (gap <= (scrollTop > this.#top ? NEAR_THE_END : 2)) this.#atEnd = true;
    this.#top = scrollTop;
    byId("latest").hidden = this.#atEnd || !this.#views.size;
  }

  keepAtEnd() {
    if (!this.#atEnd) return;
    this.#scroller.scrollTop = byId("welcome").firstChild ? 0 : this.#scroller.scrollHeight;
    this.#top = this.#scroller.scrollTop;
  }
}
