// The list of the user's own conversations, as the proxy last gave it.

const FAILURES_UNTIL_UNCERTAIN = 3;
const BAD_ENDS = ["failed", "incomplete", "cancelled"];

/** The API's state, except that an idle conversation is named for a bad end, and waiting for the agent is work. */
function stateOf({ state, waiting_for: waitingFor, last_response_state: end }) {
  if (waitingFor === "agent") return "working";
  return state === "idle" && BAD_ENDS.includes(end) ? end : state;
}

const newsOf = ({ id, state, longtask }) => `${id} ${longtask.last_response_id} ${state}`;

export class Roster {
  entries = [];
  hasMore = false;
  error = null;
  pages = 1;
  #failures = 0;
  #newest = 0;
  #loaded = false;
  #watched = true;
  #seen = new Set();
  /** Conversations beyond the pages read, by the id of their waiting turn. */
  #older = new Map();

  constructor(api, connection) {
    Object.assign(this, { api, connection });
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

  /** Resolves to whether `entries` is fresh. */
  async refresh() {
    const attempt = (this.#newest += 1);
    try {
      const { data, hasMore } = await this.api.list("conversations", this.pages, { mine: true });
      const waiting = hasMore ? await this.#waitingBeyond(data) : [];
      if (attempt !== this.#newest) return false;
      const entries = [...waiting, ...data].map((entry) => ({ ...entry, state: stateOf(entry.longtask) }));
      Object.assign(this, { entries, hasMore, error: null });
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

  forgetOlder() {
    this.#older.clear();
  }

  /** A conversation that waits for her is listed however old it is. */
  async #waitingBeyond(listed) {
    const { name, role } = this.connection.caller;
    const query = { state: "waiting", summary: true, ...(role !== "user" && { owner: name }) };
    const { data: turns } = await this.api.list("responses", 1, query);
    const older = new Map();
    for (const { id, conversation } of turns) {
      if (!conversation || listed.some((entry) => entry.id === conversation.id)) continue;
      older.set(id, this.#older.get(id) ?? (await this.api.get(`conversations/${conversation.id}`)));
    }
    this.#older = older;
    return [...older.values()];
  }

  #see() {
    this.#seen = new Set(this.entries.map(newsOf));
  }
}
