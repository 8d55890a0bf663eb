// The list of turns that the caller may see, its filters, and the one turn that is open in it.

import { load, save } from "./saved.js";
import { Titles } from "./titles.js";
import { awaitsStopVerdict, hasEnded } from "./turn.js";
import { Usage } from "./usage.js";

export const ACTIVITY = "activity";
const NO_FILTERS = { state: "attention", within: "", route: "", owner: "", code: "" };
// A request takes one state, so the first choice needs three.
const STATES = { attention: [{ status: "in_progress" }, { state: "failed" }, { state: "incomplete" }], any: [{}] };
const AFTER_TYPING = 300;
const MOST_OWNERS = 5;

function queriesOf({ state, within, ...names }) {
  const since = within && Math.floor(Date.now() / 1000 - within);
  const given = Object.entries({ ...names, created_after: since }).filter(([, value]) => value);
  return (STATES[state] ?? [{ state }]).map((each) => ({ ...each, ...Object.fromEntries(given), summary: true }));
}

export class Activity {
  shown = false;
  filters = { ...NO_FILTERS, ...load(ACTIVITY) };
  /** Responses without their output. Null until the first list has come. */
  listed = null;
  hasMore = false;
  error = null;
  /** `{turn, wasUnfinished, segments, error, stopping, stopError}`. It keeps its place until it is closed. */
  opened = null;
  /** The owners that lists have named. */
  owners = new Set();
  /** More owners match what was typed than are listed. */
  isVague = false;
  #hasSoughtOwners = false;
  #pages = 1;
  #newest = 0;
  #typing = null;

  constructor(api, onChange) {
    Object.assign(this, { api, onChange, titles: new Titles(api, onChange), usage: new Usage(api, onChange) });
  }

  /** The unfinished ones first, and then the newest. */
  get turns() {
    const { opened } = this;
    const byId = new Map((this.listed ?? []).map((turn) => [turn.id, turn]));
    if (opened) byId.set(opened.turn.id, opened.turn);
    const isFirst = (turn) => (turn === opened?.turn ? opened.wasUnfinished : !hasEnded(turn.longtask));
    return [...byId.values()].sort(
      (a, b) => isFirst(b) - isFirst(a) || b.created_at - a.created_at || a.id.localeCompare(b.id),
    );
  }

  get isFiltered() {
    return Object.entries(NO_FILTERS).some(([name, value]) => this.filters[name] !== value);
  }

  /** Those that are left out are cleared. The lines stay until the new ones come, so that a press still finds one. */
  filter(filters = {}) {
    Object.assign(this, { filters: { ...NO_FILTERS, ...filters }, opened: null, error: null });
    save(ACTIVITY, this.filters);
    this.hasMore = false;
    this.#pages = 1;
    this.#newest += 1;
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.refresh(), AFTER_TYPING);
    this.onChange();
  }

  showOlder() {
    this.#pages += 1;
    this.refresh();
  }

  toggle(id) {
    const turn = id !== this.opened?.turn.id && this.turns.find((each) => each.id === id);
    if (turn) this.#open(turn);
    else this.opened = null;
    this.onChange();
  }

  async refresh() {
    const attempt = (this.#newest += 1);
    this.usage.refresh();
    try {
      const read = (query) => this.api.list("responses", this.#pages, query);
      const { filters } = this;
      const owners = await this.#ownersLike(filters.owner);
      const lists = await Promise.all(owners.flatMap((owner) => queriesOf({ ...filters, owner })).map(read));
      if (attempt !== this.#newest) return;
      const hasMore = lists.some((list) => list.hasMore);
      Object.assign(this, { listed: lists.flatMap((list) => list.data), hasMore, error: null });
      this.#noteOwners(this.listed);
      this.titles.read(this.turns);
      if (this.opened) await this.#read(this.opened);
    } catch (error) {
      if (attempt === this.#newest) this.error = error;
    }
    this.onChange();
  }

  async stop(turn) {
    if (this.opened?.turn.id !== turn.id) this.#open(turn);
    const { opened } = this;
    Object.assign(opened, { stopping: true, stopError: null });
    this.onChange();
    try {
      opened.turn = await this.api.post(`responses/${opened.turn.id}/cancel`);
    } catch (error) {
      opened.stopError = error;
    }
    opened.stopping = false;
    await this.refresh();
  }

  /** The proxy knows an owner by the exact name. She may type any part of one, in any case. */
  async #ownersLike(typed) {
    this.isVague = false;
    if (!typed || this.owners.has(typed)) return [typed];
    if (!this.#hasSoughtOwners) this.#noteOwners((await this.api.list("responses", 4, { summary: true })).data);
    this.#hasSoughtOwners = true;
    const alike = [...this.owners].filter((owner) => owner.toLowerCase().includes(typed.toLowerCase()));
    this.isVague = alike.length > MOST_OWNERS;
    return [...new Set([typed, ...alike.sort().slice(0, MOST_OWNERS)])];
  }

  #noteOwners(turns) {
    turns.forEach(({ longtask }) => this.owners.add(longtask.owner));
  }

  #open(turn) {
    this.opened = { turn, wasUnfinished: !hasEnded(turn.longtask), segments: null };
    this.#read(this.opened);
  }

  async #read(opened) {
    const { id, longtask } = opened.turn;
    try {
      let turn = this.listed?.find((each) => each.id === id);
      if (!turn && (!hasEnded(longtask) || awaitsStopVerdict(longtask))) turn = await this.api.get(`responses/${id}`);
      // A reply from before the Stop must not bring the turn back to life.
      if (turn && hasEnded(turn.longtask) >= hasEnded(opened.turn.longtask)) opened.turn = turn;
      Object.assign(opened, { segments: (await this.api.get(`responses/${id}/segments`)).data, error: null });
    } catch (error) {
      opened.error = error;
    }
    this.onChange();
  }
}
