// The tab's title. In the background it tells of turns that have ended or begun to wait.

import { titleOf } from "./words.js";

// The most urgent first.
const NEWS = {
  waiting: "● Awaiting you",
  failed: "✕ Failed",
  incomplete: "✕ Cut short",
  cancelled: "■ Stopped",
  idle: "✓ Finished",
};

function headline({ roster, current, activity }) {
  const { news } = roster;
  for (const [state, words] of Object.entries(NEWS)) {
    const entry = news.find((each) => each.state === state);
    if (entry) return [words + (news.length > 1 ? ` (+${news.length - 1})` : ""), titleOf(entry.metadata)];
  }
  if (activity.shown) return ["Activity"];
  if (!current.id || !current.loaded) return [];
  return [`${current.liveTurn?.waiting ? "● " : ""}${titleOf(current.metadata)}`];
}

export function drawTabTitle(desk) {
  const title = [...headline(desk), "longtask-proxy"].join(" · ");
  if (document.title !== title) document.title = title;
}
