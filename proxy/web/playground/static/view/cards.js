// What a turn asks of the user: approvals, questions, and the one thing to do about a failure.

import { asText } from "../logic/json.js";
import { button, el, icon, isSendKey } from "./dom.js";
import { fields, questionIn } from "./rows.js";
import { quoted } from "./words.js";

const ACTIONS = { resend: "Resend", continue: "Continue" };
const ABOUT_THE_TOKEN = ["agent_access_denied", "agent_credential_expired"];

/** Until the proxy has taken an answer, the card is off. If it does not, the card keeps what was typed. */
export function askCard({ id, kind, item }, turn, answering) {
  const give = (given) => answering.give(turn, id, given);
  const title = kind === "approval" ? "Approval needed" : "The agent has a question";
  const typed = {
    value: answering.draftOf(turn, id)?.text ?? "",
    oninput: (event) => answering.type(turn, id, event.target.value),
  };
  const controls = kind === "approval" ? approval(item, give, turn.missedSteers) : question(item, give, typed);
  const isOff = answering.isGiving(id);
  const card = el("div.card", { role: "group", ariaLabel: title, ariaBusy: String(isOff) }, el("h2", title));
  card.append(el("div.asks", controls));
  card.querySelectorAll("button, textarea").forEach((control) => (control.disabled = isOff));
  return card;
}

const missed = ({ text }) =>
  el("p.missed", "The agent has not read ", el("bdi", quoted(text)), ". Approve runs this as it stands, without that.");

function approval(item, give, missedSteers) {
  return [
    el(
      "p",
      "Run ",
      el("code", asText(item.name)),
      item.server_label && [" on ", el("code", asText(item.server_label))],
      "?",
    ),
    fields(asText(item.arguments ?? {})),
    ...missedSteers.map(missed),
    el(
      "p.actions",
      button("Approve", () => give({ approve: true }), { style: "primary" }),
      button("Deny", () => give({ approve: false })),
    ),
  ];
}

function question(item, give, typed) {
  const { question: asked, options } = questionIn(item.arguments);
  const placeholder = options.length ? "Or answer in your own words" : "Your answer";
  const onkeydown = (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    input.form.requestSubmit();
  };
  // Not an `input`, which would join the lines of what is pasted.
  const input = el("textarea", {
    ariaLabel: "Your answer",
    placeholder,
    required: true,
    rows: 1,
    dir: "auto",
    onkeydown,
    ...typed,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    // Spaces alone are no answer, and the browser then asks for one.
    if (!input.value.trim()) input.value = "";
    if (input.reportValidity()) give({ text: input.value });
  };
  return [
    asked ? el("p.asked", { dir: "auto" }, asked) : fields(asText(item.arguments)),
    el(
      "p.actions",
      options.map((text) => button(text, () => give({ text }), { dir: "auto" })),
    ),
    el("form.actions", { onsubmit }, input, el("button.primary", "Answer")),
  ];
}

export function failureBlock({ code, severity, message, action, detail }, { act, busy, connect, isTakenUp }) {
  const mark = ["error", "warning"].includes(severity) ? severity : "info";
  return el(
    `div.failure.${mark}`,
    { role: "group", ariaLabel: "The turn ended early" },
    icon(mark),
    el("div.what", el("p", message), el("details", el("summary", "Details"), el("p", el("code", code), " ", detail))),
    !isTakenUp && ABOUT_THE_TOKEN.includes(code) && button("Connection", connect),
    !isTakenUp && act && action && button(ACTIONS[action], () => act(action), { disabled: busy }),
    isTakenUp && el("p.note", "Taken up below"),
  );
}
