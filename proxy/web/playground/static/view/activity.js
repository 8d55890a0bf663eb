// The Activity view: its filters, and a line for each turn.

import { Details } from "./details.js";
import { arrange, banner, button, byId, el, icon, pieces, setText } from "./dom.js";
import { duration, ENDS, titleOf } from "./words.js";

const SCOPES = {
  user: "Your turns, from this page and from other apps.",
  admin: "Everyone's turns. As an admin you can read them, and stop only your own.",
  operator: "Everyone's turns. As an operator you can stop any of them.",
};
const WAITS = { answers: "for an answer", credential: "for its owner's token", agent: "for the agent" };

/** The badge's words and its tone. */
function badgeOf({ state, stalled_since: stalledSince }) {
  if (state === "running") return stalledSince ? ["silent", "stalled"] : ["running", "working"];
  return [state === "completed" ? "finished" : (ENDS[state] ?? state), state];
}

/** A turn's line, and a function that brings it up to date. */
function line(toggle) {
  const [badge, name, why] = [el("span"), el("span.name", { dir: "auto" }), el("span.why")];
  const cells = Object.fromEntries(["Owner", "Route", "Age", "Tokens"].map((label) => [label, el("bdi")]));
  const labelled = Object.entries(cells).map(([label, cell]) =>
    el(`span.cell.${label.toLowerCase()}`, el("span.label", `${label} `), cell),
  );
  const subject = el("span.subject", icon("chevron"), name, why);
  const head = button([badge, subject, el("span.cells", labelled)], toggle, { style: "line" });
  const element = el("li", head);
  const update = ({ created_at: createdAt, usage, longtask }, title, details) => {
    const [state, tone] = badgeOf(longtask);
    setText(badge, state);
    badge.className = `badge ${tone}`;
    setText(name, title);
    setText(
      why,
      WAITS[longtask.waiting_for] ?? (longtask.state in ENDS && tone !== "cancelled" ? longtask.failure?.code : ""),
    );
    setText(cells.Owner, longtask.owner);
    setText(cells.Route, longtask.route);
    setText(cells.Age, duration(Date.now() / 1000 - createdAt));
    setText(cells.Tokens, usage.total_tokens ? usage.total_tokens.toLocaleString("en") : "–");
    head.ariaExpanded = String(Boolean(details));
    arrange(element, [head, details].filter(Boolean));
  };
  return { element, update };
}

export class ActivityView {
  #form = byId("filters");
  #lines = new Map();

  constructor(desk, dialog) {
    const { activity } = desk;
    Object.assign(this, { desk, dialog, details: new Details(desk) });
    this.#form.oninput = () => {
      activity.filter(Object.fromEntries([...new FormData(this.#form)].map(([name, value]) => [name, value.trim()])));
    };
    this.#form.onsubmit = (event) => event.preventDefault();
    byId("unfilter").onclick = () => {
      activity.filter();
      this.#fillForm();
      this.#form.elements.state.focus();
    };
    byId("older-turns").onclick = () => activity.showOlder();
    this.#fillForm();
  }

  draw() {
    const { activity, connection } = this.desk;
    byId("activity").hidden = !activity.shown;
    byId("scroller").hidden = byId("foot").hidden = activity.shown;
    byId("to-activity").ariaCurrent = activity.shown ? "page" : null;
    if (!activity.shown) return;
    const { turns, listed, error, isFiltered } = activity;
    setText(byId("scope"), SCOPES[connection.caller.role]);
    byId("owner-field").hidden = connection.caller.role === "user";
    byId("unfilter").hidden = !isFiltered;
    byId("older-turns").hidden = !activity.hasMore;
    byId("columns").hidden = !turns.length;
    const words = error && [listed && "This list is not up to date.", connection.explain(error)].filter(Boolean);
    const connect = () => error.isRefusal && button("Connection", () => this.dialog.open());
    const empty = isFiltered ? "No turn matches these filters." : "Nothing is running, waiting, failed or cut short.";
    const note = !error && !turns.length && (listed ? empty : "Loading…");
    pieces(byId("activity-news"), [
      error && [words, () => banner("warning", words.join(" "), connect())],
      activity.isVague && ["vague", () => banner("info", "More owners match than are listed. Type more of the name.")],
      note && [note, () => el("p.note", note)],
    ]);
    this.#drawLines(turns);
    this.#offer();
  }

  #drawLines(turns) {
    const { activity, roster } = this.desk;
    const titles = new Map(roster.entries.map(({ id, metadata }) => [id, titleOf(metadata)]));
    this.#lines = new Map(turns.map(({ id }) => [id, this.#lines.get(id) ?? line(() => activity.toggle(id))]));
    for (const turn of turns) {
      const title = titles.get(turn.conversation?.id) ?? activity.titles.of(turn);
      const details = turn === activity.opened?.turn && this.details.draw(activity.opened, title);
      this.#lines.get(turn.id).update(turn, title, details);
    }
    const focused = document.activeElement;
    arrange(
      byId("lines"),
      [...this.#lines.values()].map(({ element }) => element),
    );
    // A line that moves loses the focus.
    if (focused !== document.activeElement) (focused.isConnected ? focused : byId("activity")).focus();
  }

  #offer() {
    const { activity, connection } = this.desk;
    const { owner, route, code } = this.#form.elements;
    const options = (values) => values.map((value) => [value, () => el("option", { value }, value || "Any")]);
    pieces(owner.list, options([...activity.owners].sort()));
    pieces(route, options(["", ...Object.keys(connection.caller.routes ?? {})]));
    pieces(code, options(["", ...(connection.caller.failure_codes ?? [])]));
    for (const select of [route, code]) {
      if (select.value !== activity.filters[select.name]) select.value = activity.filters[select.name];
    }
  }

  #fillForm() {
    for (const [name, value] of Object.entries(this.desk.activity.filters)) this.#form.elements[name].value = value;
  }
}
