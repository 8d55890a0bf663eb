// JSON whose numbers stay as they were written. JavaScript's own would round an id of 19 digits.

const LONG_NUMBER = /\d{16}/;
const STRING_OR_SPACE = /"[^"\\]*(?:\\.[^"\\]*)*"|\s+/g;

/** The numbers that `keeps` picks become raw JSON, which `JSON.stringify` writes back digit for digit. */
function parse(text, keeps) {
  if (!JSON.rawJSON) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && keeps(value, source) ? JSON.rawJSON(source) : value,
  );
}

/** What a user or an agent wrote, or null if that is not JSON. */
export function parsed(text) {
  try {
    return parse(text, (value, source) => String(value) !== source);
  } catch {
    return null;
  }
}

/** A reply of the proxy. Its times and counts stay numbers. */
export const parseReply = (text) =>
  LONG_NUMBER.test(text) ? parse(text, (value) => Math.abs(value) > Number.MAX_SAFE_INTEGER) : JSON.parse(text);

/** Whether `value` still says all that `text` does. It does not if a key came twice, for example. */
export function isFaithful(value, text) {
  const compact = text.replace(STRING_OR_SPACE, (found) => (found[0] === '"' ? JSON.stringify(JSON.parse(found)) : ""));
  return compact === JSON.stringify(value);
}

export const isScalar = (value) => typeof value !== "object" || Boolean(JSON.isRawJSON?.(value));

/** An agent's fields pass through the proxy as they are, so any of them may hold any JSON. */
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value ?? undefined) ?? ""));

export const asList = (value) => (Array.isArray(value) ? value : []);
