// The list of the user's own conversations, as the proxy last gave it.

const FAILURES_UNTIL_UNCERTAIN = 3;
const LONGEST_SEARCH = 200;
const AFTER_TYPING = 250;
const BAD_ENDS = ["failed", "incomplete", "cancelled"];

/** The API's state, except that an idle conversation is named for a bad end, and waiting for the agent is work. */
function stateOf({ state, waiting_for: waitingFor, last_response_state: end }) {
  if (waitingFor === "agent") return "working";
  return state === "idle" && BAD_ENDS.includes(end) ? end : state;
}

const newsOf = ({ id, state, longtask }) => `${id} ${longtask.last_response_id} ${state}`;

export class Roster {
  entries = [];
  /** What is typed in the search field, and the entries that the proxy found for it. */
  words = "";
  found = null;
  hasMore = false;
  error = null;
  pages = 1;
  #failures = 0;
  #newest = 0;
  #loaded = false;
  #watched = true;
  #seen = new Set();
  #typing = null;

  constructor(api, onChange) {
    Object.assign(this, { api, onChange });
  }

  get uncertain() {
    return this.#failures >= FAILURES_UNTIL_UNCERTAIN;
  }

  /** The entries whose turn or state has changed since the user last had the tab in view. */
  get news() {
    return this.entries.filter((entry) => entry.longtask.last_response_id && !this.#seen.has(newsOf(entry)));
  }

  setWatched(watched) {
    this.#watched = watched;
    if (watched) this.#see();
  }

  search(words) {
    Object.assign(this, { words: words.trim().slice(0, LONGEST_SEARCH), pages: 1 });
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.refresh().then(this.onChange), AFTER_TYPING);
  }

  /** Resolves to whether `entries` is fresh. */
  async refresh() {
    const attempt = (this.#newest += 1);
    try {
      const { words, pages } = this;
      const newest = await this.#list(words ? 1 : pages);
      // A conversation that waits for her is listed however old it is.
      const waiting = newest.hasMore ? (await this.#list(pages, { state: "waiting" })).data : [];
      const found = words ? await this.#list(pages, { q: words }) : null;
      if (attempt !== this.#newest) return false;
      const older = waiting.filter(({ id }) => !newest.data.some((entry) => entry.id === id));
      const { hasMore } = found ?? newest;
      Object.assign(this, { entries: [...older, ...newest.data], found: found?.data ?? null, hasMore, error: null });
      if (this.#watched || !this.#loaded) this.#see();
      this.#loaded = true;
      this.#failures = 0;
      return true;
    } catch (error) {
      if (attempt === this.#newest) this.error = error;
      this.#failures += 1;
      return false;
    }
  }

  async #list(pages, query) {
    const list = await this.api.list("conversations", pages, { mine: true, order_by: "updated_at", ...query });
    return { ...list, data: list.data.map((entry) => ({ ...entry, state: stateOf(entry.longtask) })) };
  }

  #see() {
    this.#seen = new Set(this.entries.map(newsOf));
  }
}
