// An agent's message: plain while it streams, then Markdown, with its queries and its sources.

import { sourcesOf } from "../logic/content.js";
import { arrange, el } from "./dom.js";
import { dropRepeatedTable, queryBlock } from "./query.js";

const CHUNK = 2_000;
const MAY_BECOME_MARKER = /^\s*<(n(a(m(e(>[^<>]*(<[/name>]*\s*)?)?)?)?)?)?$/;

/** Text that grows. Only its last chunk is laid out again, however long it gets. */
function growingText() {
  const element = el("div.plain", { dir: "auto" }, el("div"));
  let [settled, shown] = [0, ""];
  const show = (text) => {
    if (!text.startsWith(shown)) {
      element.replaceChildren(el("div"));
      settled = 0;
    }
    for (let end; (end = text.indexOf("\n", settled + CHUNK)) >= 0; settled = end + 1) {
      element.lastChild.textContent = text.slice(settled, end + 1);
      element.append(el("div"));
    }
    element.lastChild.textContent = text.slice(settled).replace(/\s{1,9}$/, "");
    shown = text;
  };
  return [element, show];
}

function sources(citations) {
  const entries = sourcesOf(citations).map(({ label, url }) => {
    if (!/^https?:\/\//i.test(url)) return el("li", el("bdi", label));
    return el("li", el("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, el("bdi", label)));
  });
  return entries.length ? el("ol.sources", { ariaLabel: "Sources" }, entries) : null;
}

/** Its update takes `raw` for the text as the agent wrote it. */
export function message(row, { markdown }) {
  const [growing, grow] = growingText();
  const element = el("div.message", growing);
  let [content, sections, cited, isRaw] = [null, [], null, false];

  const draw = () => {
    const parts = sections.flatMap(({ plain, prose, query }) => [(!isRaw && prose) || plain, query]);
    arrange(element, [...parts, cited].filter(Boolean));
  };
  const section = ({ text, query }) => {
    const made = { query: query && queryBlock(query) };
    if (!/\S/.test(text)) return made;
    const [plain, show] = growingText();
    show(text);
    markdown.render(text, (prose) => {
      if (query) dropRepeatedTable(prose, query);
      made.prose = prose;
      draw();
    });
    return Object.assign(made, { plain });
  };
  const update = (state) => {
    isRaw = state === "raw";
    const isEmpty = !/\S/.test(row.text) && !row.sections?.some(({ query }) => query);
    element.hidden = isEmpty || (row.open && MAY_BECOME_MARKER.test(row.text));
    if (row.open) return grow(row.text);
    const now = JSON.stringify([row.sections, row.citations]);
    if (now !== content) [content, sections, cited] = [now, row.sections.map(section), sources(row.citations)];
    draw();
  };
  return [element, update];
}
