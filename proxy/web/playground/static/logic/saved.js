// What a reload keeps. It stays in this tab.

const PREFIX = "longtask:";

export const load = (name) => JSON.parse(sessionStorage.getItem(PREFIX + name)) ?? {};

export const forget = (name) => sessionStorage.removeItem(PREFIX + name);

export function save(name, value) {
  try {
    sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    // The storage is full. The page still has the value, but a reload must not bring back an older one.
    forget(name);
  }
}
