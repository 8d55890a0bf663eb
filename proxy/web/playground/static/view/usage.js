// The chart in Activity: a bar for each day, with a part for each route or owner.

import { banner, byId, el, pieces } from "./dom.js";
import { counted, duration } from "./words.js";

const AMOUNTS = {
  turns: (count) => counted(count, "turn"),
  tokens: (count) => counted(count, "token"),
  seconds: duration,
};
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric", timeZone: "UTC" });

const dayOf = (day) => DAY.format(new Date(day));
const nameOf = ({ name }) => name ?? "All others";

function chart({ days, series }, amount) {
  const totals = days.map((_, day) => series.reduce((total, { values }) => total + values[day], 0));
  const highest = Math.max(...totals);
  const bar = (day, index) => {
    const parts = series.map((each, colour) => ({ name: nameOf(each), value: each.values[index], colour }));
    const present = parts.filter(({ value }) => value);
    const words = `${dayOf(day)}: ${present.map(({ name, value }) => `${name} ${amount(value)}`).join(", ")}`;
    const blocks = present.map(({ value, colour }) => {
      const block = el(`i.series-${colour}`);
      block.style.height = `${(100 * value) / highest}%`;
      return block;
    });
    return el("div", present.length ? { role: "img", ariaLabel: words, title: words } : {}, blocks);
  };
  const key = (each, colour) =>
    el("li", el(`i.series-${colour}`), el("bdi", nameOf(each)), " ", el("span.note", amount(each.total)));
  return el(
    "figure",
    el("p.note", `${amount(highest)} on the busiest day`),
    el("div.bars", days.map(bar)),
    el(
      "p.note.days",
      [days[0], days[days.length >> 1], days.at(-1)].map((day) => el("span", dayOf(day))),
    ),
    el("ul.legend", { ariaLabel: "Totals" }, series.map(key)),
  );
}

export class UsageView {
  #drawn = byId("chart");

  constructor(desk) {
    const { usage } = desk.activity;
    const form = byId("usage-choices");
    this.desk = desk;
    byId("usage").ontoggle = () => usage.choose({ shown: byId("usage").open });
    form.oninput = () => usage.choose(Object.fromEntries(new FormData(form)));
  }

  draw() {
    const { activity, connection } = this.desk;
    const { usage } = activity;
    if (!activity.shown || !usage.shown) return;
    byId("by-field").hidden = connection.caller.role === "user";
    const { chart: figures, measure, error } = usage;
    const trouble = error && connection.explain(error);
    const note = figures ? !figures.series.length && "Nothing was used in these days." : !error && "Loading…";
    const facts = figures?.series.map(({ name, values }) => [name, values]);
    pieces(this.#drawn, [
      trouble && [trouble, () => banner("warning", trouble)],
      note && [note, () => el("p.note", note)],
      facts?.length && [[measure, figures.days, facts], () => chart(figures, AMOUNTS[measure])],
    ]);
  }
}
