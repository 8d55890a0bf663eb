// Making elements. Children are nodes or text, never markup.

const SVG = "http://www.w3.org/2000/svg";
const COPIED_FOR = 1_500;
const ICONS = {
  pulse: "M3 12h4l3-7l4 14l3-7h4",
  chevron: "M9 6l6 6l-6 6",
  menu: "M4 6h16M4 12h16M4 18h16",
  sliders: "M4 8h9M17 8h3M15 5v6M4 16h3M11 16h9M9 13v6",
  pencil: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  tick: "M5 12.5l4.5 4.5L19 7.5",
  ring: "M12 4a8 8 0 1 1-8 8",
  pause: "M9 6v12M15 6v12",
  dash: "M7 12h10",
  dots: "M6 12h.01M12 12h.01M18 12h.01",
  info: "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18M12 11v5M12 8h.01",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
  error: "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18M9 9l6 6M15 9l-6 6",
};

export const byId = (id) => document.getElementById(id);

/** `el("p.note", {title: "…"}, "text")`. Empty children are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** The second half of a double click does nothing. */
export function button(label, act, { style, ...properties } = {}) {
  const onclick = (event) => {
    if (event.detail < 2) act();
  };
  return el(style ? `button.${style}` : "button", { type: "button", onclick, ...properties }, label);
}

/** Open a dialog that names its subject. `act` is fixed now, so it keeps to that subject wherever the page goes. */
export function askAbout(dialog, subject, act) {
  setText(dialog.querySelector(".about"), subject);
  dialog.firstElementChild.onsubmit = () => void act();
  dialog.showModal();
}

/** Hidden on plain HTTP, where there is no clipboard. */
export function copyButton(ariaLabel, textOf) {
  const copy = async () => {
    element.textContent = await navigator.clipboard.writeText(textOf()).then(
      () => "Copied",
      () => "Not allowed",
    );
    setTimeout(() => (element.textContent = "Copy"), COPIED_FOR);
  };
  const element = button("Copy", copy, { style: "quiet", ariaLabel, hidden: !navigator.clipboard });
  return element;
}

/** On a phone, Enter is the only way to a new line. */
export const isSendKey = ({ key, shiftKey, ctrlKey, metaKey, isComposing }) =>
  key === "Enter" && !shiftKey && !isComposing && (ctrlKey || metaKey || !matchMedia("(pointer: coarse)").matches);

/** An element that may scroll needs the focus, or the keyboard cannot scroll it. */
export const scrolling = (element) => Object.assign(element, { tabIndex: 0 });

/** For when the button that was pressed goes away. A phone's keyboard must not spring up for that. */
export function restFocus() {
  const places = [matchMedia("(pointer: fine)").matches && "box", "scroller", "activity"].filter(Boolean).map(byId);
  places.find((place) => place.checkVisibility()).focus({ preventScroll: true });
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.ariaHidden = "true";
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const banner = (tone, text, ...buttons) =>
  el(`div.banner.${tone}`, { role: "alert" }, icon(tone), el("p", text), el("span.actions", buttons));

/** Make these the children, moving none that is in its place: a move would lose focus and selection. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

const built = new WeakMap();

/**
 * Draw `[facts, build]` pairs into `parent`, skipping empty ones. An element is built anew only when its facts change,
 * so the others keep their focus, their typed text and their open folds.
 */
export function pieces(parent, wanted) {
  const before = built.get(parent) ?? new Map();
  const now = new Map();
  for (const [facts, build] of wanted.filter(Boolean)) {
    const key = JSON.stringify(facts);
    now.set(key, before.get(key) ?? build());
  }
  built.set(parent, now);
  const hadFocus = parent.contains(document.activeElement);
  arrange(parent, [...now.values()]);
  if (hadFocus && !parent.contains(document.activeElement)) restFocus();
}
