// The conversation list, as the proxy last gave it.

const PAGE = 50;
const FAILURES_UNTIL_UNCERTAIN = 3;

export class Roster {
  entries = [];
  hasMore = false;
  error = null;
  pages = 1;
  #failures = 0;
  #newest = 0;

  constructor(api) {
    this.api = api;
  }

  get uncertain() {
    return this.#failures >= FAILURES_UNTIL_UNCERTAIN;
  }

  /** Resolves to whether `entries` is fresh. */
  async refresh() {
    const attempt = (this.#newest += 1);
    try {
      const entries = [];
      let page = { has_more: true };
      for (let count = 0; count < this.pages && page.has_more; count += 1) {
        page = await this.api.get("conversations", { limit: PAGE, ...(page.last_id && { after: page.last_id }) });
        entries.push(...page.data);
      }
      if (attempt !== this.#newest) return false;
      Object.assign(this, { entries, hasMore: page.has_more, error: null });
      this.#failures = 0;
      return true;
    } catch (error) {
      this.error = error;
      this.#failures += 1;
      return false;
    }
  }
}
