// The rounds around the current step: when each part ran, and what each round used.

const ROUNDS_SHOWN = 6;

function roundsAround(run, step) {
  const first = Math.floor(Math.max(step.round - 1, 0) / ROUNDS_SHOWN) * ROUNDS_SHOWN + 1;
  return [first, Math.min(first + ROUNDS_SHOWN - 1, run.rounds.length)];
}

function barsOf(run, [first, last]) {
  const now = run.summary.status === "running" && source.live ? Date.now() / 1000 : run.summary.updated;
  const bars = [];
  run.steps.forEach((step, number) => {
    if (step.round < first || step.round > last) return;
    if (step.kind === "reply" || step.kind === "call") {
      const label = step.kind === "call" ? step.title : `Round ${step.round}`;
      bars.push({ ...step, number, label, end: Math.max(step.end ?? now, step.time) });
    }
  });
  return bars;
}

// From a time to a share of the width. Idle time, such as a wait for approval, is cut short.
function timeScale(bars) {
  const gaps = [];
  let reached = Math.min(...bars.map((bar) => bar.time));
  const start = reached;
  for (const bar of bars.toSorted((a, b) => a.time - b.time)) {
    if (bar.time > reached) gaps.push({ from: reached, length: bar.time - reached });
    reached = Math.max(reached, bar.end);
  }
  const longest = Math.max((reached - start - sum(gaps, (gap) => gap.length)) * 0.1, 0.001);
  const cut = gaps.filter((gap) => gap.length > longest);
  const squeezed = (time) => time - start - sum(cut, (gap) => (time > gap.from ? gap.length - longest : 0));
  const whole = squeezed(reached) || 1;
  return { at: (time) => squeezed(time) / whole, cut, seconds: reached - start };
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

function timeline(run, current, go) {
  const range = roundsAround(run, run.steps[current]);
  const bars = barsOf(run, range);
  if (!bars.length) return [el("h2", "Timeline"), el("p.muted", "The model has not replied yet.")];
  const { at, cut, seconds } = timeScale(bars);
  const place = (from, to) => ({ left: `${at(from) * 100}%`, width: `${(at(to) - at(from)) * 100}%` });
  const drawn = (bar) => {
    const title = `${bar.label}, ${duration(bar.end - bar.time)}`;
    const properties = { title, "aria-label": title, tabindex: -1, style: place(bar.time, bar.end) };
    const marks = { "aria-current": bar.number === current, "data-error": bar.error };
    return el(`button.bar.${bar.actor}`, properties, marks, { onclick: () => go(bar.number) }, bar.label);
  };
  const lane = (name, own) => el("div.lane", el("span", name), el("div.track", own));
  const waits = cut.filter((gap) => gap.length >= 0.05).map(({ from, length }) =>
    el("span.wait", { title: "Idle, and not to scale", style: place(from, from + length) }, duration(length)));
  const tools = lanesOf(bars.filter((bar) => bar.actor === "tool"));
  return [
    el("h2", "Timeline", el("small", `${rangeText(run, range)} · ${duration(seconds)}`)),
    el("div.lanes",
      lane("Model", [bars.filter((bar) => bar.actor === "model").map(drawn), waits]),
      tools.map((own, place) => lane(place ? "" : "Tools", own.map(drawn)))),
  ];
}

function rangeText(run, [first, last]) {
  const all = run.rounds.length;
  return all > ROUNDS_SHOWN ? `rounds ${first}–${last} of ${count(all)}` : `${all} round${all === 1 ? "" : "s"}`;
}

function usage(run, current, go) {
  const [first, last] = roundsAround(run, run.steps[current]);
  const rounds = run.rounds.slice(first - 1, last);
  const most = Math.max(1, ...rounds.map((round) => round.input + round.output));
  const rows = rounds.map(({ step, input, cached, output, cost }, place) =>
    el("tr", { "aria-current": first + place === run.steps[current].round, onclick: () => go(step) },
      el("td", count(first + place)),
      el("td.wide", meter(["cached", cached / most], ["application", (input - cached) / most], ["model", output / most])),
      [count(input), count(cached), count(output), dollars(cost)].map((text) => el("td", text))));
  return [el("h2", "Tokens and cost"), table(["Round", "", "Input", "Cached", "Output", "Cost"], rows)];
}
