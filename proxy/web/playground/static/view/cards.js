// What a turn asks of the user: approvals, questions, and the one thing to do about a failure.

import { asText } from "../logic/json.js";
import { button, el, icon, isSendKey } from "./dom.js";
import { fields, questionIn } from "./rows.js";

const ABOUT_THE_TOKEN = ["agent_access_denied", "agent_credential_expired"];

/** Until the proxy has taken an answer, the card is off. If it does not, the card keeps what was typed. */
export function askCard({ id, kind, item }, turn, answering) {
  const controls = el("div.asks");
  const give = async (given) => {
    if (card.ariaBusy === "true") return;
    card.ariaBusy = "true";
    if (!(await answering.give(turn, id, given))) card.ariaBusy = "false";
  };
  const title = kind === "approval" ? "Approval needed" : "The agent has a question";
  const card = el("div.card", { role: "group", ariaLabel: title }, el("h2", title), controls);
  const typed = {
    value: answering.draftOf(turn, id)?.text ?? "",
    oninput: (event) => answering.type(turn, id, event.target.value),
  };
  controls.append(...(kind === "approval" ? approval(item, give) : question(item, give, typed)));
  return card;
}

function approval(item, give) {
  return [
    el(
      "p",
      "Run ",
      el("code", asText(item.name)),
      item.server_label && [" on ", el("code", asText(item.server_label))],
      "?",
    ),
    fields(asText(item.arguments ?? {})),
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
    give({ text: input.value });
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
    !isTakenUp && action && button(action === "resend" ? "Resend" : "Continue", () => act(action), { disabled: busy }),
    isTakenUp && el("p.note", "Taken up below"),
  );
}
