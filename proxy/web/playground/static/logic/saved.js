// What a reload keeps. All but the visitor's secret stays in this tab.

import { newKey } from "./api.js";
import { parsed } from "./json.js";

const PREFIX = "longtask:";
let sealed = false;

/** What makes this browser an owner of its own while it has no token. */
export const visitorSecret = () => (localStorage[`${PREFIX}visitor`] ??= newKey());

export const load = (name) => parsed(sessionStorage.getItem(PREFIX + name)) ?? {};

const namesFrom = (start) =>
  Object.keys(sessionStorage)
    .filter((key) => key.startsWith(PREFIX + start))
    .map((key) => key.slice(PREFIX.length));

export const loadAll = (start) => namesFrom(start).map(load);

export const forget = (name) => sessionStorage.removeItem(PREFIX + name);

export const forgetAll = () => namesFrom("").forEach(forget);

/** Until the page is loaded anew, nothing more is saved. A late reply must not bring back what was forgotten. */
export function seal() {
  sealed = true;
}

export function save(name, value) {
  if (sealed) return;
  try {
    sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    // The storage is full. The page still has the value, but a reload must not bring back an older one.
    forget(name);
  }
}
