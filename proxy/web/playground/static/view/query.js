// A query that Genie ran: its SQL, and its first rows as a table.

import { repeatsQuery, withoutBlankEnds } from "../logic/content.js";
import { asText } from "../logic/json.js";
import { el, scrolling } from "./dom.js";
import { counted } from "./words.js";

const MOST_ROWS = 500;

const shownRows = ({ rows }) => rows?.slice(0, MOST_ROWS) ?? [];

function table(columns, rows) {
  const style = (index) => (columns[index]?.numeric ? ".right" : "");
  const cell = (value, index) =>
    value === null ? el(`td.null${style(index)}`, "null") : el(`td${style(index)}`, el("bdi", asText(value)));
  const names = columns.map(({ name }, index) => el(`th${style(index)}`, { scope: "col" }, name));
  const lines = rows.map((row) => el("tr", row.map(cell)));
  return scrolling(el("div.wide", el("table", el("thead", el("tr", names)), el("tbody", lines))));
}

export function queryBlock(query) {
  const { sql, columns, rows } = query;
  const shown = shownRows(query);
  const total = Math.max(query.total, rows?.length ?? 0);
  return el(
    "div.query",
    sql && el("details", { open: true }, el("summary", "SQL"), scrolling(el("pre", withoutBlankEnds(sql)))),
    rows && table(columns, shown),
    rows && el("p.note", shown.length < total && `${shown.length} of `, counted(total, "row")),
  );
}

/** Genie also writes the rows into the part's text. One table is enough, unless that one says anything else. */
export function dropRepeatedTable(prose, query) {
  for (const written of prose.querySelectorAll("table")) {
    const cells = [...written.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
    if (repeatsQuery(cells, query.columns, shownRows(query))) written.parentElement.remove();
  }
}
