// Counts, times and states in words, for all that shows them.

export const ENDS = { failed: "failed", incomplete: "cut short", cancelled: "stopped" };

const TIME = new Intl.DateTimeFormat([], { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const DAY_AND_YEAR = new Intl.DateTimeFormat([], { dateStyle: "medium" });

export const titleOf = (metadata) => metadata.title || "Untitled conversation";

export const quoted = (text) => `“${text}”`;

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  const [minutes, hours] = [Math.floor(whole / 60), Math.floor(whole / 3600)];
  if (!minutes) return `${whole} s`;
  if (!hours) return `${minutes} min ${whole % 60} s`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** The time if it is today's, and otherwise the day. */
export function when(unixSeconds) {
  const moment = new Date(1000 * unixSeconds);
  const now = new Date();
  if (moment.toDateString() === now.toDateString()) return TIME.format(moment);
  return (moment.getFullYear() === now.getFullYear() ? DAY : DAY_AND_YEAR).format(moment);
}

/** What a turn's status says of its Stop, as sentences. */
export function stopWords({ owner, stopped_by: by, agent_stopped: agentStopped }) {
  return [
    by && by !== owner && `Stopped by ${by}.`,
    agentStopped && "The agent confirmed that it stopped.",
    agentStopped === false && "The agent itself could not be stopped. It may go on running tools, unseen from here.",
  ]
    .filter(Boolean)
    .join(" ");
}
