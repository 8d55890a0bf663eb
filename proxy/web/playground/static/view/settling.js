// A press is meant for what stood there a moment ago. So a control that has just slid into a place takes none yet.
// The keyboard is not held back, because its focus stays with one control wherever that goes.

import { byId } from "./dom.js";

const SETTLES_IN = 1_000;
const CONTROLS = "button, a[href^='#']";
// These never trade places, and Stop must work at once.
const FIXED = "header, #composer";
// These set an agent to work, so they wait after any move. Others wait only where another control has just been.
const WEIGHTY = ".card, .failure, .suggestions";

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const hasMoved = (from, to) => !from || !to || Math.hypot(from.x - to.x, from.y - to.y) > 2;
// A link is drawn anew when its badge changes, and is still the same link.
const identity = (control) => control.hash || control;

/** Where each control that can be pressed now is. */
function measure() {
  const top = document.querySelector("dialog[open], .drawer #sidebar") ?? document;
  const places = new Map();
  for (const control of top.querySelectorAll(CONTROLS)) {
    const place = control.getBoundingClientRect();
    if (place.width && place.bottom > 0 && place.top < innerHeight) places.set(control, place);
  }
  return places;
}

export class Settling {
  #places = new Map();
  /** The places that controls have just left, each as `{was, place}`. */
  #left = new Set();
  #timers = new WeakMap();

  constructor() {
    // She sees where her own scrolling takes things.
    addEventListener("scroll", () => (this.#places = measure()), { capture: true, passive: true });
    // A queued message starts as soon as its turn is stopped, and the same button would then stop that one.
    byId("stop").addEventListener("click", () => this.#holdBack(byId("stop")));
  }

  /** Call after anything that may have moved a control, before it is painted. */
  look() {
    const before = this.#places;
    this.#places = measure();
    for (const [control, place] of before) {
      if (hasMoved(place, this.#places.get(control))) this.#remember({ was: identity(control), place });
    }
    for (const [control, place] of this.#places) {
      if (!hasMoved(before.get(control), place) || control.closest(FIXED)) continue;
      const isTaken = (left) => left.was !== identity(control) && overlap(left.place, place);
      if (control.closest(WEIGHTY) || [...this.#left].some(isTaken)) this.#holdBack(control);
    }
  }

  #remember(left) {
    this.#left.add(left);
    setTimeout(() => this.#left.delete(left), SETTLES_IN);
  }

  #holdBack(control) {
    control.ariaDisabled = "true";
    clearTimeout(this.#timers.get(control));
    this.#timers.set(
      control,
      setTimeout(() => (control.ariaDisabled = null), SETTLES_IN),
    );
  }
}
