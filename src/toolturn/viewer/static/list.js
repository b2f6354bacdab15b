// The list of runs: threads, inner runs, paging and search.

const STATUSES = ["running", "paused", "failed", "interrupted", "cancelled", "completed", "abandoned"];
const PAGE = 100;

// The runs that are listed: the newest and their older pages, or else what a search has found.
class Listing {
  runs = [];
  named = [];
  more = false;
  busy = false;
  error = "";

  constructor(text = "", status = "") {
    Object.assign(this, { text, status, filtered: Boolean(text || status) });
  }

  // The newest page has changed. Older pages stay while they still join on to it.
  takeNewest({ runs, more }) {
    const joint = this.paged ? this.runs.findIndex((run) => run.id === runs.at(-1)?.id) : -1;
    this.paged = joint >= 0;
    this.runs = this.paged ? [...runs, ...this.runs.slice(joint + 1)] : runs;
    if (!this.paged) this.more = more;
  }

  // A search reads runs until its page is full, so small pages first show the first matches at once.
  async nextPage(answered = () => {}) {
    const { text, status } = this;
    this.busy = this.paged = true;
    drawList();
    try {
      for (const limit of text ? [1, 9, PAGE - 10] : [PAGE]) {
        await Listing.reading?.catch(() => {}); // one search at a time
        if (listing !== this) return;
        Listing.reading = source.runs({ text, status, limit, before: this.runs.at(-1)?.id ?? "" });
        const { runs, named = [], more } = await Listing.reading;
        this.runs = [...this.runs, ...runs];
        this.named.push(...named);
        this.more = more;
        if (!more) break;
        drawList();
        answered();
      }
    } catch (error) {
      this.error = error.message;
    }
    this.busy = false;
    drawList();
    answered();
  }

  all() {
    return [...new Map([...this.named, ...this.runs].map((run) => [run.id, run])).values()];
  }
}

let listing = new Listing();

function listItem(href, current, title, ...lines) {
  return el("a", { href, "data-key": href, "aria-current": current, tabindex: -1 }, el("span.line", title), lines);
}

const stamp = (time) => el("time", when(time));
const runItem = (run, current) => listItem(link({ run: run.id }), current, run.prompt || run.id,
  el("small", chip(run.status), run.unsettled > 0 && chip("unknown"), stamp(run.created)), figures(run));

// `turns` has the newest first, and may lack the oldest.
function threadItem(turns, href, current) {
  const [latest] = turns;
  const whole = turns.length === latest.turn;
  return listItem(href, current, (whole ? turns.at(-1) : latest).prompt || latest.conversation,
    el("small", chip(latest.status), el("span.line", latest.conversation), stamp(latest.updated)),
    whole ? el("span.figures", `${plural(turns.length, "turn")} · `, figures(totals(turns))) : el("span.figures", `Turn ${count(latest.turn)}`));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}

// A conversation is one item, which shows its turns while it is open. Inner runs go under their callers.
function runItems(runs, { kind, name }) {
  const listed = new Set(runs.map((run) => run.id));
  const inner = groupBy(runs, (run) => (listed.has(run.parent) ? run.parent : null));
  const holdsCurrent = (run) => (kind === "run" && run.id === name) || (inner.get(run.id) ?? []).some(holdsCurrent);
  const withInner = (run) => [runItem(run, kind === "run" && run.id === name),
    inner.has(run.id) && el("div.nested", inner.get(run.id).toReversed().map(withInner))];
  return [...groupBy(inner.get(null) ?? [], (run) => run.conversation ?? run).values()].map((turns) => {
    const [{ conversation }] = turns;
    if (conversation == null) return withInner(turns[0]);
    const current = kind === "thread" && name === conversation;
    const open = current || listing.filtered || turns.some(holdsCurrent);
    return [threadItem(turns, link({ thread: conversation }), current), open && el("div.nested", turns.toReversed().map(withInner))];
  });
}

function runList(place) {
  const { busy, more, error, filtered } = listing;
  const runs = listing.all();
  return [
    runItems(runs, place),
    busy && el("p.muted", { role: "status" }, filtered ? "Searching the store…" : "Loading…"),
    error && el("p.failure", error),
    !busy && more && el("button.quiet.more", { onclick: () => listing.nextPage() }, "Show older runs"),
    !busy && filtered && !runs.length && el("p.muted", "No run matches."),
  ];
}

function search() {
  const [text, status] = [byId("filter").value.trim(), byId("status").value];
  if (text === listing.text && status === listing.status) return;
  listing = new Listing(text, status);
  if (listing.filtered) listing.firstAnswer = new Promise((answered) => listing.nextPage(answered));
  else listing.takeNewest(index);
  drawList();
}

const matchesFilter = (...texts) => texts.join(" ").toLowerCase().includes(byId("filter").value.trim().toLowerCase());
