// The whole run on a time axis, and what each round used.

const ROWS_AT_ONCE = 500;
const LANES_HEIGHT = 128;

function barsOf(run) {
  const now = run.summary.status === "running" && source.live ? Date.now() / 1000 : run.summary.updated;
  return run.steps.flatMap((step, number) => {
    if (step.kind !== "reply" && step.kind !== "call" && step.error !== "no reply") return [];
    const label = { call: step.title, reply: `Round ${step.round}`, request: "Request" }[step.kind];
    const end = Math.max(step.end ?? now, step.time);
    return { ...step, actor: step.kind === "call" ? "tool" : "model", number, label, end, seconds: end - step.time };
  });
}

const most = (items, of) => items.reduce((best, item) => (of(item) > of(best) ? item : best), items[0]);
const slowestCall = (bars) => most(bars.filter((bar) => bar.actor === "tool"), (bar) => bar.seconds);

// From a time to a share of the width, and back. Idle time, such as a wait for approval, is cut short.
function timeScale(bars) {
  const gaps = [];
  const start = most(bars, (bar) => -bar.time).time;
  let reached = start;
  for (const bar of bars.toSorted((a, b) => a.time - b.time)) {
    if (bar.time > reached) gaps.push({ from: reached, length: bar.time - reached });
    reached = Math.max(reached, bar.end);
  }
  const longest = Math.max((reached - start - sum(gaps, (gap) => gap.length)) * 0.1, 0.05);
  const cut = gaps.filter((gap) => gap.length > longest);
  const squeezed = (time) => time - start - sum(cut, (gap) => (time > gap.from ? gap.length - longest : 0));
  const whole = squeezed(reached) || 1;
  const at = (time) => squeezed(time) / whole;
  const skipped = (gap, share) => Math.min(Math.max((share - at(gap.from)) * whole / longest, 0), 1) * (gap.length - longest);
  return {
    cut,
    seconds: reached - start,
    elapsed: (share) => share * whole + sum(cut, (gap) => skipped(gap, share)),
    place: (from, to) => ({ left: `${at(from) * 100}%`, width: `${(at(to) - at(from)) * 100}%` }),
  };
}

// Calls that overlap get a lane each.
function lanesOf(bars) {
  const lanes = [];
  for (const bar of bars.toSorted((a, b) => a.time - b.time)) {
    const free = lanes.find((lane) => lane.at(-1).end <= bar.time);
    if (free) free.push(bar);
    else lanes.push([bar]);
  }
  return lanes;
}

const axis = (scale) => el("div.axis", [0, 0.25, 0.5, 0.75, 1].map((share) =>
  el("span", { style: { left: percent(share) } }, share ? duration(scale.elapsed(share)) : "0")));

const waits = (scale) => scale.cut.map(({ from, length }) =>
  el("span.wait", { title: `Idle for ${duration(length)}, not to scale`, style: scale.place(from, from + length) }, duration(length)));

// Above the steps. Lanes get thinner as there are more, so that none is out of sight.
function overview(run, go) {
  const bars = barsOf(run);
  if (!bars.length) return el("p.muted", "The model has not replied yet.");
  const scale = timeScale(bars);
  const tools = lanesOf(bars.filter((bar) => bar.actor === "tool"));
  const height = Math.min(LANES_HEIGHT / tools.length, 24);
  const drawn = (bar) => {
    const title = `${bar.label} · ${duration(bar.seconds)}${bar.retry ? `, retry ${bar.retry}` : ""}`;
    return el(`button.bar.${bar.actor}`,
      { title, tabindex: -1, style: scale.place(bar.time, bar.end), onclick: () => go(bar.number) },
      { "data-step": bar.number, "data-error": bar.error, "data-retry": bar.retry }, el("span", title));
  };
  const slowest = slowestCall(bars);
  return [
    el("h2", `${plural(run.rounds.length, "round")} in ${duration(scale.seconds)}`,
      slowest && el("button.quiet", { onclick: () => go(slowest.number) }, `Slowest call: ${slowest.label}, ${duration(slowest.seconds)}`)),
    el("div.lane", el("span", "Model"), el("div", el("div.track", bars.filter((bar) => bar.actor === "model").map(drawn), waits(scale)))),
    tools.length > 0 && el("div.lane", el("span", "Tools"), el(height < 15 ? "div.thin" : "div",
      tools.map((own) => el("div.track", { style: { height: `${height}px` } }, own.map(drawn))))),
    el("div.lane", el("span"), axis(scale)),
  ];
}

// A row for each request and call.
function waterfall(run) {
  const bars = barsOf(run);
  if (!bars.length) return card("Time", el("p.muted", "The model has not replied yet."));
  const scale = timeScale(bars);
  const slowest = slowestCall(bars);
  const row = (bar) => el(`a.fall.${bar.actor}`, { href: stepLink(run, bar.number), "data-error": bar.error },
    el("span.name", { style: { paddingLeft: `${(bar.actor === "tool") * 12 + (bar.depth ?? 0) * 14}px` } },
      el("span.line", bar.label, bar.kind === "call" && el("small", ` ${inline(bar.text)}`)), marks(bar), bar === slowest && chip("slowest")),
    el("span.track", el("i.bar", { style: scale.place(bar.time, bar.end) })),
    el("small", duration(bar.seconds)));
  return card("Time",
    el("div.fall", el("span"), axis(scale), el("span")),
    scale.cut.length > 0 && el("div.fall", el("span.muted", "Idle, not to scale"), el("span.track", waits(scale)), el("span")),
    inPages(bars, ROWS_AT_ONCE, row));
}

function usage(run) {
  const { rounds } = run;
  const tokens = (round) => round.input + round.output;
  const priced = rounds.every((round) => round.cost != null);
  const costliest = most(rounds, (round) => (priced && run.summary.cost ? round.cost : tokens(round)));
  const widest = Math.max(1, ...rounds.map(tokens));
  const cells = ({ input, cached, output, cost, seconds }) =>
    [count(input), count(cached), count(output), dollars(cost), duration(seconds)].map((text) => el("td", text));
  const rows = rounds.map((round, place) => el("tr",
    el("td", el("a", { href: stepLink(run, round.step) }, `Round ${count(place + 1)}`), " ",
      rounds.length > 1 && round === costliest && tokens(round) > 0 && chip("costliest")),
    el("td.wide", meter(["cached", round.cached / widest], ["application", (round.input - round.cached) / widest], ["model", round.output / widest])),
    cells(round)));
  const total = Object.fromEntries(["input", "cached", "output", "seconds"].map((key) => [key, sum(rounds, (round) => round[key])]));
  const whole = table(["", "", "Input", "Cached", "Output", "Cost", "Took"], rows);
  whole.append(el("tfoot", el("tr", el("td", "Total"), el("td.wide"), cells({ ...total, cost: run.summary.cost }))));
  return el("section.card.usage", el("h2", "Tokens and cost"), el("div.sideways", whole));
}
