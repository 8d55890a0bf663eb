// What an agent's message holds beside its text, and a turn's answer as it is copied.

import { asList, asText } from "./json.js";

const NUMERIC = /^((tiny|small|big)?int(eger)?|byte|short|long|float|double|decimal|numeric)\b/i;

export function textOf(content) {
  if (!Array.isArray(content)) return asText(content);
  return content
    .map((part) => asText(part?.text ?? part?.refusal ?? part?.filename ?? `[${asText(part?.type)}]`))
    .join("");
}

/** The text that a turn began with, if it is among these input items of it. They are newest first. */
export function questionAmong(inputs) {
  const opening = inputs.find(({ role, longtask }) => role === "user" && ["input", "continue"].includes(longtask.kind));
  return opening && textOf(opening.content);
}

/** Whether a table in the text, given as rows of cells under a head, holds nothing but values of the query's rows. */
export function repeatsQuery([head, ...body], columns, rows) {
  // Text may write 1200.5 as $1,200.50.
  const plain = (cell) => {
    const text = asText(cell).replace(/<[^>]*>|[\s*_`,$€£%]/g, "");
    return /^[-+]?\d{1,15}(\.\d+)?$/.test(text) ? String(Number(text)) : text.toLowerCase();
  };
  const line = (cells) => cells.map(plain).join("|");
  const known = new Set(rows.map(line));
  return head.length === columns.length && body.every((cells) => known.has(line(cells)));
}

/** The query that Genie attaches to a part of its message, or null. Only the first rows come with it. */
export function queryIn(part) {
  const { sql, columns, preview_rows: rows, total_row_count: total } = part?.metadata ?? {};
  if (!sql && !asList(columns).length) return null;
  return {
    sql: asText(sql),
    columns: asList(columns).map((each) => ({
      name: asText(each?.name ?? each),
      numeric: NUMERIC.test(asText(each?.type)),
    })),
    rows: Array.isArray(rows) ? rows.map((row) => (Array.isArray(row) ? row : [row])) : null,
    total: Number(asText(total)) || 0,
  };
}

/** Each cited source once, as `{label, url}`. */
export function sourcesOf(citations = []) {
  const distinct = new Map(citations.filter(Boolean).map((each) => [each.url || each.filename || each.title, each]));
  return [...distinct.values()].map(({ url, title, filename }) => ({
    label: asText(title || filename || url || "Source"),
    url: asText(url),
  }));
}

/** The first line keeps its indentation. */
export const withoutBlankEnds = (text) => text.replace(/^\s*\n/, "").trimEnd();

function copyOf({ text, sections = [], citations }) {
  const queries = sections.filter(({ query }) => query?.sql).map(({ query }) => withoutBlankEnds(query.sql));
  const sources = sourcesOf(citations).map(
    ({ label, url }, index) => `${index + 1}. ${label}${url && url !== label ? `: ${url}` : ""}`,
  );
  return [
    withoutBlankEnds(text),
    ...queries.map((sql) => `\`\`\`sql\n${sql}\n\`\`\``),
    sources.length && ["Sources:", ...sources].join("\n"),
  ];
}

/** The final answer as Markdown, with its queries and sources. */
export function answerOf(rows) {
  const messages = rows.filter((row) => row.phase === "final_answer");
  return messages.flatMap(copyOf).filter(Boolean).join("\n\n");
}
