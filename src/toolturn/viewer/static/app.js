// The sections, the address, the keys, and keeping up with the store.

const POLL_MILLISECONDS = 1000;
const TYPING_MILLISECONDS = 250;
const main = byId("main");
let index = { runs: [], pending: [], reports: [] };
let view = null;
let visits = 0;

// By the word that the address begins with. `open` gives a view, which has a `node`.
let places = {
  run: {
    label: "Runs",
    list: runList,
    open: async (name) => (name ? new RunView(await source.run(name)) : emptyView("No runs yet", "A run appears here when it starts.")),
  },
  thread: { under: "run", open: (name) => new ThreadView(name).refresh() },
  pending: {
    label: "Approvals",
    count: () => index.pending.length,
    list: () => index.pending.filter((item) => matchesFilter(item.name, item.arguments, item.prompt, item.run)).map((item) =>
      listItem(link({ run: item.run, step: "last" }), false, `${item.name} ${inline(item.arguments)}`,
        el("small", chip(item.reason), el("span.line", item.prompt)))),
    open: async () => new InboxView(),
  },
  report: {
    label: "Evals",
    count: () => index.reports.length,
    list: ({ name }) => index.reports.filter((report) => matchesFilter(report.name, report.model)).map((report) =>
      listItem(link({ report: report.name }), report.name === name, report.name, el("small", el("b", percent(report.accuracy)), stamp(report.created)))),
    open: async (name) => (name
      ? { node: reportView(name, await source.report(name)) }
      : emptyView("No eval reports", "Name a report, or a folder of them, with --report.")),
  },
};
let home = () => (index.runs.length || !index.reports.length ? "run" : "report");

const emptyView = (title, text) => ({ node: empty(title, text), isEmpty: true });
const tabOf = ({ kind }) => places[kind].under ?? kind;

function route() {
  const given = new URLSearchParams(location.hash.slice(1));
  const kind = Object.keys(places).find((name) => given.has(name)) ?? home();
  const place = { kind, name: given.get(kind), step: given.get("step"), mode: given.get("mode") };
  if (place.name) return place;
  if (kind === "report") return { ...place, name: index.reports[0]?.name };
  const newest = kind === "run" && (index.runs.find((run) => !run.parent) ?? index.runs[0]);
  if (!newest) return place;
  return newest.conversation && !place.step ? { kind: "thread", name: newest.conversation } : { ...place, name: newest.id };
}

function drawSide() {
  const tab = tabOf(route());
  fill(byId("tabs"), Object.entries(places).filter(([, place]) => place.label).map(([kind, place]) =>
    el("a", { href: `#${kind}`, "data-key": kind, "aria-current": kind === tab }, place.label, place.count && el("small", count(place.count())))));
  byId("status").hidden = tab !== "run";
  drawList();
}

// The list is one stop for Tab. The arrows move in it.
function drawList() {
  const place = route();
  const list = byId("list");
  fill(list, places[tabOf(place)].list(place));
  (list.querySelector("[aria-current]") ?? list.querySelector("a"))?.setAttribute("tabindex", 0);
}

function moveInList(key) {
  const items = [...byId("list").querySelectorAll("a, button")];
  const from = items.indexOf(document.activeElement);
  items[{ ArrowDown: from + 1, ArrowUp: from - 1 }[key]]?.focus();
}

function showDrawer(shown) {
  document.body.classList.toggle("listing", shown);
  byId("menu").ariaExpanded = shown;
}

async function visit() {
  const place = route();
  const thisVisit = ++visits;
  drawSide();
  if (!(place.kind === "run" && view instanceof RunView && view.name === place.name)) {
    const opened = await places[place.kind].open(place.name).catch((error) => emptyView("This cannot be shown", error.message));
    if (thisVisit !== visits) return;
    view = opened;
    fill(main, view.node);
    main.scrollTop = 0;
  }
  if (view.address) history.replaceState(null, "", view.address);
  view.open?.(place);
}

async function update() {
  const news = await source.index(index.version);
  if (news) {
    const reportsChanged = JSON.stringify(index.reports) !== JSON.stringify(news.reports);
    index = news;
    if (!listing.filtered) listing.takeNewest(index);
    if (!view || view.isEmpty || (reportsChanged && route().kind === "report")) return visit();
    drawSide();
  }
  await view?.refresh?.();
}

async function poll() {
  try {
    await update();
    byId("connection").textContent = "";
  } catch (error) {
    byId("connection").textContent = error instanceof TypeError ? "The server has stopped." : error.message;
  }
  if (source.live) setTimeout(poll, POLL_MILLISECONDS);
}

const filter = () => (tabOf(route()) === "run" ? search() : drawList());

async function openFirstMatch() {
  filter();
  await listing.firstAnswer;
  byId("list").querySelector("a")?.click();
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target === byId("filter")) {
    if (key === "Enter") openFirstMatch();
    if (key === "Enter" || key === "Escape") main.focus();
    if (key === "ArrowDown") moveInList(key);
    return;
  }
  if (target.matches("input, textarea, select")) return;
  if (key === "/") {
    showDrawer(true);
    byId("filter").focus();
  } else if (byId("list").contains(target) && ["ArrowDown", "ArrowUp"].includes(key)) moveInList(key);
  else if (!view?.key?.(key)) return;
  event.preventDefault();
}

// The browser may refuse storage, as for a file.
function keepTheme(theme) {
  const { dataset } = document.documentElement;
  if (theme) dataset.theme = theme;
  try {
    if (theme) localStorage.setItem("toolturn-theme", theme);
    else dataset.theme = localStorage.getItem("toolturn-theme") ?? "";
  } catch {}
}

let typing;
addEventListener("hashchange", () => (showDrawer(false), visit()));
addEventListener("keydown", onKey);
byId("status").append(...STATUSES.map((status) => el("option", status)));
byId("status").onchange = filter;
byId("filter").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(filter, TYPING_MILLISECONDS);
};
byId("list").onclick = (event) => event.target.closest("a") && showDrawer(false);
byId("menu").onclick = () => showDrawer(!document.body.classList.contains("listing"));
byId("skip").onclick = () => (main.querySelector(".stepper:not([hidden]) .steps") ?? main).focus();
byId("theme").onclick = () => {
  const { theme } = document.documentElement.dataset;
  const dark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  keepTheme(dark ? "light" : "dark");
};
keepTheme();
queueMicrotask(poll); // after any script that adds a place
