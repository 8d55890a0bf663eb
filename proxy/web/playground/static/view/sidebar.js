// The conversation list. On a narrow screen it is a drawer.

import { minutesSince } from "../logic/stalls.js";
import { byId, el, icon, pieces, setText } from "./dom.js";
import { ENDS, titleOf, when } from "./words.js";

// In the order of their priority in the summary.
const STATES = { working: "working", stalled: "silent", waiting: "awaiting you" };

export class Sidebar {
  constructor(desk) {
    this.desk = desk;
    byId("menu").append(icon("menu"));
    byId("to-activity").prepend(icon("pulse"));
    byId("menu").onclick = () => this.#setOpen(true);
    byId("scrim").onclick = () => this.#setOpen(false);
    // Listeners, because an `onkeydown` that returns false swallows the key.
    byId("sidebar").addEventListener("click", (event) => event.target.closest("a") && this.#setOpen(false));
    addEventListener("keydown", (event) => event.key === "Escape" && this.#setOpen(false));
    addEventListener("resize", () => byId("scrim").checkVisibility() || this.#setOpen(false));
    byId("search").oninput = ({ target }) => desk.roster.search(target.value);
    byId("older").onclick = () => {
      desk.roster.pages += 1;
      desk.refresh();
    };
  }

  draw(thread) {
    const { entries, found, hasMore, uncertain } = this.desk.roster;
    const list = (found ?? entries).map((entry) => {
      const { state } = entry;
      const { updated_at: updatedAt } = entry.longtask;
      const isUnsure = uncertain && ["working", "stalled"].includes(state);
      const minutes = state === "stalled" && minutesSince(entry.longtask.stalled_since);
      const words = [STATES[state] ?? ENDS[state], minutes && `${minutes} min`, isUnsure && "(uncertain)"];
      const label = words.filter(Boolean).join(" ");
      const facts = [entry.id, titleOf(entry.metadata), label, isUnsure ? "uncertain" : state, when(updatedAt)];
      return [facts, () => this.#entry(...facts)];
    });
    const focused = document.activeElement.closest("#list a");
    pieces(byId("list"), list);
    for (const link of byId("list").querySelectorAll("a")) {
      const current = link.hash === `#${thread.id}` && !this.desk.activity.shown ? "page" : null;
      if (link.ariaCurrent !== current) link.ariaCurrent = current;
      if (focused?.hash === link.hash && focused !== link) link.focus({ preventScroll: true });
    }
    const counts = Object.entries(STATES).map(([state, word]) => {
      const count = entries.filter((entry) => entry.state === state).length;
      return count && `${count} ${word}`;
    });
    const summary = [...counts, uncertain && "not up to date"].filter(Boolean).join(" · ");
    setText(byId("summary"), summary);
    byId("none-found").hidden = found?.length !== 0;
    byId("older").hidden = !hasMore;
  }

  #entry(id, title, label, tone, date) {
    const name = el("span.name", { dir: "auto" }, title);
    const link = el("a", { href: `#${id}`, title }, name, label && el(`span.badge.${tone}`, label));
    return el("li", link, el("time", date));
  }

  #setOpen(open) {
    if (document.body.classList.contains("drawer") === open) return;
    document.body.classList.toggle("drawer", open);
    document.querySelector("main").inert = open;
    byId("menu").ariaExpanded = String(open);
    byId(open ? "new" : "menu").focus();
  }
}
