// Building elements and formatting values. Data only ever becomes text nodes, never markup.

// Characters that draw nothing, or reorder the text around them, could disguise what is approved.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const visible = (text) => text.replace(HIDDEN, (character) => `⟨U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);

// el("a.item", {href}, ...children). Properties that start with "on" are listeners.
function el(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const item of rest.flat(Infinity)) {
    if (item instanceof Node) node.append(item);
    else if (typeof item === "string") node.append(visible(item));
    else if (item) setProperties(node, item);
  }
  return node;
}

function setProperties(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
}

function fill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.key;
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  if (focused) node.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

const byId = (id) => document.getElementById(id);
const link = (route) => `#${new URLSearchParams(route)}`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${+(share * 100).toFixed(1)}%`;
const dollars = (cost) => (cost == null ? "–" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`);
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const when = (time) => DATE.format(time * 1000);
const chip = (word) => el("span.chip", { "data-word": word }, words(word));
const stat = (label, value) => el("div.stat", el("b", value), el("span", label));
const card = (title, ...children) => el("section.card", el("h2", title), children);
const empty = (title, text) => el("div.empty", el("h1", title), el("p", text));

function duration(seconds) {
  if (seconds < 1) return `${Math.max(seconds * 1000, 0).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function table(headings, rows) {
  return el("table", el("thead", el("tr", headings.map((text) => el("th", text)))), el("tbody", rows));
}

function meter(...parts) {
  return el("span.meter", parts.map(([kind, share]) => el(`i.${kind}`, { style: { width: percent(share) } })));
}

// The first items, and a button for the next ones.
function inPages(items, size, draw) {
  const rest = items.slice(size);
  const more = el("button.quiet.more", { onclick: () => more.replaceWith(...inPages(rest, size, draw)) }, `Show more of ${count(rest.length)}`);
  return [...items.slice(0, size).map(draw), ...(rest.length ? [more] : [])];
}

// A <details> whose content is made when it is first opened.
function folded(spec, summary, content, open = false) {
  const inside = el("div");
  const draw = async () => inside.hasChildNodes() || fill(inside, await content());
  if (open) draw();
  return el(`details${spec}`, { open, ontoggle: draw }, el("summary", summary), inside);
}

// Redraws only the items whose data has changed, so that the others keep their state and focus.
class Keyed {
  drawn = new Map();
  constructor(node, draw) {
    Object.assign(this, { node, draw });
  }

  show(items) {
    const known = this.drawn;
    this.drawn = new Map(items.map((item) => {
      const key = JSON.stringify(item);
      return [key, known.get(key) ?? this.draw(item)];
    }));
    for (const [key, node] of known) if (!this.drawn.has(key)) node.remove();
    [...this.drawn.values()].forEach((node, place) => {
      if (this.node.children[place] !== node) this.node.insertBefore(node, this.node.children[place] ?? null);
    });
  }
}
