// Finished messages, rendered by the proxy. This is the only markup that ever enters the page.

import { sleep } from "../logic/api.js";
import { el, scrolling } from "./dom.js";

// The endpoint's limits.
const MOST_TEXTS = 100;
const MOST_CHARACTERS = 200_000;
const GATHER_FOR = 10;
const BEFORE_ANOTHER_TRY = 3_000;
const TRIES = 5;

const policy = globalThis.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });

export class Markdown {
  #due = [];

  constructor(api) {
    this.api = api;
  }

  /** Calls `show` with an element, unless the text cannot be rendered and has to stay as it is. */
  render(text, show) {
    if (text.length <= MOST_CHARACTERS && this.#due.push({ text, show, tries: 0 }) === 1) this.#work();
  }

  async #work() {
    await sleep(GATHER_FOR);
    while (this.#due.length) {
      let room = MOST_CHARACTERS;
      // Newest first, because those are on screen.
      const batch = this.#due
        .slice(-MOST_TEXTS)
        .reverse()
        .filter(({ text }) => (room -= text.length) >= 0);
      try {
        const { html } = await this.api.call("POST", "render", { body: { texts: batch.map(({ text }) => text) } });
        for (const [index, job] of batch.entries()) {
          job.tries = TRIES;
          if (html[index] !== null) job.show(prose(html[index]));
        }
      } catch {
        batch.forEach((job) => (job.tries += 1));
        await sleep(BEFORE_ANOTHER_TRY);
      }
      this.#due = this.#due.filter((job) => job.tries < TRIES);
    }
  }
}

function prose(html) {
  const element = el("div.prose", { innerHTML: policy?.createHTML(html) ?? html });
  for (const table of element.querySelectorAll("table")) {
    const scroller = scrolling(el("div.wide"));
    table.replaceWith(scroller);
    scroller.append(table);
  }
  element.querySelectorAll("pre").forEach(scrolling);
  for (const block of element.querySelectorAll(":scope > :not(pre)")) block.dir = "auto";
  // A number stands in its list's padding, and is cut off if that is too narrow.
  for (const list of element.querySelectorAll("ol")) {
    const highest = [...list.children].reduce((most, item) => Math.max(most, item.value), list.children.length);
    list.style.setProperty("--digits", String(highest).length);
  }
  return element;
}
