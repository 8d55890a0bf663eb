// What a turn asks of the user: approvals, questions, and the one thing to do about a failure.

import { asText } from "../logic/rows.js";
import { button, el, icon } from "./dom.js";
import { fields, questionIn } from "./rows.js";

/** `answer` resolves to whether the proxy took it. Until then the card is off; if not, it keeps what was typed. */
export function askCard({ kind, item }, answer) {
  const controls = el("div.asks");
  const give = async (given) => {
    if (card.ariaBusy === "true") return;
    card.ariaBusy = "true";
    if (!(await answer(given))) card.ariaBusy = "false";
  };
  const title = kind === "approval" ? "Approval needed" : "The agent has a question";
  const card = el("section.card", { ariaLabel: title }, el("h2", title), controls);
  controls.append(...(kind === "approval" ? approval(item, give) : question(item, give)));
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

function question(item, give) {
  const { question: asked, options } = questionIn(item.arguments);
  const placeholder = options.length ? "Or answer in your own words" : "Your answer";
  const input = el("input", { ariaLabel: "Your answer", placeholder, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    give({ text: input.value });
  };
  return [
    asked ? el("p.asked", asked) : fields(item.arguments),
    el(
      "p.actions",
      options.map((text) => button(text, () => give({ text }))),
    ),
    el("form.actions", { onsubmit }, input, el("button.primary", "Answer")),
  ];
}

export function failureBlock({ code, severity, message, action, detail }, act, busy) {
  const mark = ["error", "warning"].includes(severity) ? severity : "info";
  return el(
    `div.failure.${mark}`,
    { role: "group", ariaLabel: "The turn ended early" },
    icon(mark),
    el("div.what", el("p", message), el("details", el("summary", "Details"), el("p", el("code", code), " ", detail))),
    action && button(action === "resend" ? "Resend" : "Continue", () => act(action), { disabled: busy }),
  );
}
