// Counts, times and states in words, for all that shows them.

export const ENDS = { failed: "failed", incomplete: "cut short", cancelled: "stopped" };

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
