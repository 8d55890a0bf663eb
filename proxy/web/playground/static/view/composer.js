// The box, its buttons, the status line, and the banners above them.

import { minutesSince } from "../logic/stalls.js";
import { banner, button, byId, el, isSendKey, pieces, restFocus, setText } from "./dom.js";

const WAITING = {
  answers: "Awaiting your answer",
  agent: "Waiting for the agent to take the turn back",
  credential: "Waiting for the proxy to pick the turn up again",
};
// The send button's label, the placeholder and the usual hint.
const MODES = {
  answer: ["Reply", "Answer the question…", "Enter answers the question above"],
  steer: ["Steer", "Steer the agent…", "Enter steers"],
  queue: ["Queue", "Queue a message…", "It runs when this turn has its answer"],
  send: ["Send", "Ask the agent…", "Enter sends · Shift+Enter adds a line"],
  null: ["Send", "The app that began this turn goes on from it", ""],
};

/** The status line's text and its tone. */
function statusOf(thread, { roster, otherOwner }) {
  const turn = thread.liveTurn;
  const minutes = thread.stalls.since && minutesSince(thread.stalls.since);
  if (roster.error?.isRefusal) return ["Not signed in", "error"];
  if (thread.stopping.blocked) return ["thread blocked", "error"];
  if (thread.stopping.underWay) return ["Stopping…", "working"];
  if (thread.stopping.owed) return ["Stop is not confirmed yet", "warning"];
  if (thread.following.lost) return ["Connection lost. Reconnecting…", "warning"];
  if (turn?.waiting && otherOwner) return ["Waiting", "waiting"];
  if (turn?.needsFreshToken) return ["Waiting for a fresh token", "waiting"];
  if (turn?.waiting) return [WAITING[turn.status.waiting_for], "waiting"];
  if (thread.stalls.since) return [minutes ? `Silent for ${minutes} min` : "Silent", "warning"];
  if (turn?.retry) return ["The agent is busy. Trying again…", "warning"];
  if (turn?.status.state === "queued") return ["Queued", "waiting"];
  if (turn) return ["Working", "working"];
  if (thread.queue.starting || thread.backlog.queued.length) return ["Starting…", "working"];
  if (thread.missing && !thread.turns.length) return ["Not found", "warning"];
  if (!thread.loaded) return [thread.problem ? "Not loaded" : "Loading…", "idle"];
  if (roster.error) return [roster.error.reachedProxy ? "The proxy is not ready" : "Not connected", "warning"];
  return ["Ready", "idle"];
}

export class Composer {
  #box = byId("box");
  #thread = null;

  constructor(desk, feed, dialog) {
    Object.assign(this, { desk, feed, dialog });
    // Text typed while the page was loading.
    this.early = this.#box.value;
    this.#box.oninput = () => {
      desk.current.type(this.#box.value);
      this.#fit();
    };
    this.#box.onkeydown = (event) => this.#onKey(event);
    byId("stop").onclick = () => {
      desk.current.stopping.stop();
      restFocus();
    };
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
      if (document.activeElement === byId("send")) restFocus();
    };
  }

  /** At once and not with the next frame, or a key pressed in between would overwrite text that was given back. */
  showDraft(thread) {
    const { early } = this;
    this.early = "";
    if (early) thread.giveBack(early);
    if (this.#box.value === thread.draft) return;
    this.#box.value = thread.draft;
    this.#fit();
  }

  draw(thread) {
    if (this.desk.activity.shown) return (this.#thread = null);
    if (thread !== this.#thread) {
      this.#thread = thread;
      pieces(byId("banners"), []);
      if (matchMedia("(pointer: fine)").matches) this.#box.focus();
    }
    const { mode } = thread;
    const [label, placeholder, usualHint] = MODES[mode];
    const sooner = mode === "steer" && thread.steering.canHurry ? " · Ctrl+Enter steers after this step" : "";
    const [status, tone] = statusOf(thread, this.desk);
    document.body.classList.toggle("read-only", Boolean(this.desk.otherOwner));
    if (this.#box.placeholder !== placeholder) this.#box.placeholder = placeholder;
    setText(byId("send"), label);
    byId("send").disabled = !mode || !thread.draft.trim();
    Object.assign(byId("stop"), { hidden: !thread.busy, disabled: thread.stopping.underWay });
    setText(byId("status"), status);
    byId("status").className = tone;
    setText(byId("hint"), thread.hint ?? usualHint + sooner);
    byId("hint").className = thread.hint ? "news" : "";
    pieces(byId("banners"), this.#banners(thread));
  }

  #banners(thread) {
    const { desk } = this;
    const { roster, otherOwner } = desk;
    const problem = thread.problem ?? (roster.error?.isRefusal ? roster.error : null);
    const dismiss = () => {
      thread.problem = null;
      thread.changed();
    };
    const connect = () => button("Connection", () => this.dialog.open());
    const blocked = () =>
      banner(
        "error",
        "The proxy has not confirmed Stop, which is sent again until it does. New messages wait in this tab.",
        button("Unlock", () => thread.stopping.unlock()),
      );
    const gone = () =>
      banner(
        "warning",
        "This conversation is gone, or belongs to another token. Your text is kept.",
        button("Continue in new", () => desk.continueInNew(thread), { title: "Take the messages above along" }),
        button("New thread", () => desk.startAfresh(thread), { title: "Start with no history" }),
        button("Cancel", () => desk.stay(thread)),
      );
    const subject = thread.startsTurns ? "conversation" : "turn";
    const unseen = () =>
      banner(
        "warning",
        desk.connection.isAnonymous
          ? `This tab has no token. If the ${subject} was started with one, enter it to see it.`
          : `This ${subject} is gone, or belongs to another token.`,
        connect(),
        button("New thread", () => desk.startAfresh(thread)),
      );
    const words = problem && desk.connection.explain(problem);
    const trouble = () => banner("warning", words, problem.isRefusal ? connect() : button("Dismiss", dismiss));
    const needsToken = thread.liveTurn?.needsFreshToken && !otherOwner && !problem?.isRefusal;
    const renew = desk.connection.isAnonymous ? "Sign in again" : "Save a new one in Connection";
    const token = () => banner("warning", `The agent needs a fresh token. ${renew}, and this turn goes on.`, connect());
    const whole = () => el("a.button", { href: `#${thread.conversationId}` }, "Open the conversation");
    const part = () => banner("info", "This is one turn of a conversation.", whole());
    return [
      otherOwner && [
        { otherOwner },
        () => banner("info", `This ${subject} is ${otherOwner}'s. You can only read it.`),
      ],
      thread.conversationId && ["part", part],
      needsToken && ["token", token],
      thread.stopping.blocked && ["blocked", blocked],
      thread.gone && (thread.turns.length && thread.startsTurns ? ["gone", gone] : ["unseen", unseen]),
      problem && [[words], trouble],
    ];
  }

  #onKey(event) {
    const thread = this.desk.current;
    if (event.isComposing) return;
    if (isSendKey(event)) {
      event.preventDefault();
      this.#submit(event.ctrlKey || event.metaKey ? "step" : undefined);
    } else if (event.key === "ArrowUp" && !this.#box.value) {
      const turn = thread.liveTurn;
      const unsent = thread.queue.waiting.at(-1);
      const queued = thread.backlog.shown.at(-1);
      if (turn?.pendingSteer) thread.steering.edit(turn, turn.pendingSteer);
      else if (unsent) thread.queue.edit(unsent);
      else if (queued) thread.backlog.edit(queued);
    }
  }

  #submit(at) {
    const thread = this.desk.current;
    if (thread.mode && thread.draft.trim()) this.feed.send(null, at);
  }

  #fit() {
    const { style } = this.#box;
    style.height = "auto";
    style.height = `${this.#box.scrollHeight}px`;
  }
}
