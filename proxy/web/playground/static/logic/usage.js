// What the ended turns of the last days came to, by day and by route or owner.

const DAY = 86_400;
const DAYS = 30;
const MOST_SERIES = 5;
const FRESH_FOR = 30_000;
const MEASURES = {
  turns: (group) => group.turns,
  tokens: (group) => group.input_tokens + group.output_tokens,
  seconds: (group) => group.seconds,
};

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

export class Usage {
  shown = false;
  by = "route";
  measure = "turns";
  error = null;
  /** `{by, days, groups}`, or null until the proxy has answered. */
  #read = null;
  #askedAt = -Infinity;

  constructor(api, onChange) {
    Object.assign(this, { api, onChange });
  }

  /** `{days, series}`. A series has a `name`, `values` for the days and their `total`. The rest have no name. */
  get chart() {
    if (this.#read?.by !== this.by) return null;
    const { by, days, groups } = this.#read;
    const seriesOf = (name, own) => {
      const values = days.map((day) => sum(own.filter((group) => group.day === day).map(MEASURES[this.measure])));
      return { name, values, total: sum(values), own };
    };
    const all = [...Map.groupBy(groups, (group) => group[by])].map(([name, own]) => seriesOf(name, own));
    const series = all.filter(({ total }) => total).sort((a, b) => b.total - a.total);
    const rest = series.splice(MOST_SERIES).flatMap(({ own }) => own);
    if (rest.length) series.push(seriesOf(null, rest));
    return { days, series };
  }

  choose(choices) {
    Object.assign(this, choices);
    this.#askedAt = -Infinity;
    this.refresh();
    this.onChange();
  }

  async refresh() {
    const { by } = this;
    if (!this.shown || Date.now() - this.#askedAt < FRESH_FOR) return;
    this.#askedAt = Date.now();
    // The proxy's days are those of UTC.
    const first = (Math.floor(Date.now() / 1000 / DAY) - DAYS + 1) * DAY;
    const days = Array.from({ length: DAYS }, (_, n) => new Date(1000 * (first + n * DAY)).toISOString().slice(0, 10));
    try {
      const { data: groups } = await this.api.get("usage", { group_by: `day,${by}`, created_after: first });
      if (by === this.by) this.#read = { by, days, groups };
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.onChange();
  }
}
