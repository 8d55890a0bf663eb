// What stands under the newest turn: a long silence, pending steers, suggestions and the queue.

import { minutesSince } from "../logic/stalls.js";
import { button, el, icon } from "./dom.js";
import { bubble } from "./rows.js";
import { counted, duration } from "./words.js";

const WHEN_READ = {
  checkpoint: "Will be read at the next checkpoint, or at the end",
  step: "Will be read after the current step",
};
const UNSTOPPABLE = "This agent cannot be interrupted, so it will read this when it has finished";
const VERDICTS = { running: "Checked: it is still running.", "no answer": "The check got no answer." };

const link = (label, onclick) => button(label, onclick, { style: "link" });

function dimmed(kind, ...contents) {
  const element = bubble(...contents);
  element.classList.add("dimmed", kind);
  return element;
}

const minutes = (seconds) => (seconds % 60 ? duration(seconds) : counted(seconds / 60, "minute"));

/** When the proxy ends a silent turn, by the limits of its route. */
function givingUp({ idle_timeout: idle, max_duration: longest }) {
  if (idle) return `The proxy gives up when the agent has sent nothing for ${minutes(idle)}.`;
  return `The proxy gives up when the turn has run for ${duration(longest)}.`;
}

/** A suspected stall is a warning. A tool may be silent for long, so that is only a note. */
function silence({ stalls, stopping }, limits) {
  const { since, tool, checking } = stalls;
  const passed = minutesSince(stalls.quietSince ?? Infinity);
  if (!since && !passed) return null;
  const long = passed ? counted(passed, "minute") : "less than a minute";
  const text = [
    since && `WARNING: The agent has been silent for ${long}. It may still be working.`,
    !since && `The tool ${tool.name} has been running for at least ${long}.`,
    limits && givingUp(limits),
    stalls.verdict?.since === stalls.quietSince && VERDICTS[stalls.verdict.found],
  ]
    .filter(Boolean)
    .join(" ");
  const build = () =>
    el(
      since ? "div.banner.warning.stall" : "div.banner.info.long-tool",
      icon(since ? "warning" : "info"),
      el("p", text),
      el(
        "span.actions",
        button("Check", () => stalls.check(), { disabled: checking }),
        since && button("Stop", () => stopping.stop(), { disabled: stopping.underWay }),
      ),
    );
  return [[text, checking, stopping.underWay], build];
}

function pendingSteer({ steering }, turn, steer) {
  if (steer.state === "reading") return dimmed("steer", steer.text, "Being read now");
  if (steering.isTakingBack(steer)) return dimmed("steer", steer.text, "Taking it back…");
  const canHurry = steering.canHurry && !steer.deferred;
  return dimmed(
    "steer",
    steer.text,
    el("span", canHurry ? WHEN_READ[steer.at] : UNSTOPPABLE),
    steer.at !== "step" && canHurry && link("Send now", () => steering.hurry(turn, steer)),
    link("Edit", () => steering.edit(turn, steer)),
    link("Withdraw", () => steering.withdraw(turn, steer)),
  );
}

function steers(thread, turn) {
  const { steering } = thread;
  const unsettled = [...turn.steers.values()].filter(
    ({ state }) => turn.live && ["pending", "reading"].includes(state),
  );
  // The stream may show a steer before its request has returned.
  const sending = steering.sending.filter(({ text }) => !unsettled.some((steer) => steer.text.endsWith(text)));
  const unread = (steer) =>
    dimmed(
      "unread",
      steer.text,
      el("span", steer.state === "withdrawn" ? "Withdrawn" : "Not read"),
      link(steer.state === "withdrawn" ? "Put back in the box" : "Edit", () => steering.reclaim(steer)),
    );
  return [
    ...unsettled.map((steer) => [
      [steer, steering.canHurry, steering.isTakingBack(steer)],
      () => pendingSteer(thread, turn, steer),
    ]),
    ...sending.map(({ text }, index) => [["steer", index, text], () => dimmed("steer", text, "Sending…")]),
    ...steering.unread(turn).map((steer) => [["unread", steer], () => unread(steer)]),
  ];
}

function unsent(thread, entry, why) {
  const { queue } = thread;
  const remove = () => {
    queue.remove(entry);
    thread.changed();
  };
  return dimmed(
    "unsent",
    entry.text,
    el("span", entry.corrects && !thread.gone ? "Will steer the turn once it has started" : why),
    link("Edit", () => queue.edit(entry)),
    link("Remove", remove),
  );
}

/** A message that the proxy has. */
function stored({ backlog, liveTurn }, entry) {
  const { id, text = "", isDropped, isLeaving } = entry;
  const awaited = liveTurn?.asks.length ? "you have answered above, and the turn has ended" : "the turn has ended";
  const why = isDropped ? "Not run, because the turn before it had no answer" : `Queued: will run when ${awaited}`;
  const actions = () => [
    isDropped && link("Send now", () => backlog.resend(entry)),
    link("Edit", () => backlog.edit(entry)),
    link("Remove", () => backlog.remove(entry)),
  ];
  const build = () => dimmed(isDropped ? "dropped" : "queued", text, el("span", why), ...(isLeaving ? [] : actions()));
  return [[id, text, why, isLeaving], build];
}

/** Why a message is still in this tab alone. */
function whyUnsent({ gone, stopping }) {
  if (gone) return "Not sent";
  return `Not sent until ${stopping.owed ? "Stop is confirmed" : "the proxy can take it"}. Keep this tab open`;
}

/** Pieces for `pieces`. */
export function tail(thread, connection, send) {
  const turn = thread.turns.at(-1);
  const { starting, waiting } = thread.queue;
  const suggestions = turn && thread.mode === "send" && !waiting.length ? turn.status.next_actions : [];
  const buttons = () => suggestions.map((text) => button(text, () => send(text), { dir: "auto" }));
  const why = whyUnsent(thread);
  return [
    silence(thread, connection.caller.routes?.[turn?.status.route]),
    ...(turn ? steers(thread, turn) : []),
    suggestions.length && [
      suggestions,
      () => el("div.suggestions", { role: "group", ariaLabel: "Suggestions" }, buttons()),
    ],
    ...thread.backlog.shown.map((entry) => stored(thread, entry)),
    starting?.text && [["starting", starting.key], () => dimmed("starting", starting.text)],
    ...waiting.map((entry) => [[entry.key, why], () => unsent(thread, entry, why)]),
  ];
}
