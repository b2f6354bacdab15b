// An eval report.

const CASES_AT_ONCE = 200;

function reportView(name, report) {
  const { accuracy, interval, cases, outcomes, tags, tokens, latency, baseline } = report;
  const trials = sum(Object.values(outcomes), (number) => number);
  const share = (label, part, text, kind) =>
    el("tr", el("td", label), el("td.wide", meter([kind, part])), el("td", text));
  const outcomeRows = Object.entries(outcomes).map(([outcome, number]) =>
    share(words(outcome), number / trials, count(number), outcome === "right" ? "tool" : "wrong"));
  const tagRows = Object.entries(tags).map(([tag, of]) =>
    share(`${tag} (${of.cases})`, of.accuracy, percent(of.accuracy), "tool"));
  return el("div.page",
    el("header.head",
      el("div.title", el("h1", name), el("p", el("code", report.model), when(report.created))),
      stat(`accuracy, ${interval.map(percent).join(" to ")}`, percent(accuracy)),
      stat(report.repeats > 1 ? `cases × ${report.repeats}` : "cases", count(cases.length)),
      stat("tokens", count(tokens.input + tokens.output)),
      stat("cost", dollars(report.cost)),
      stat("median trial", duration(latency.p50))),
    baseline && card("Against the baseline", el("p", chip(baseline.verdict),
      ` ${percent(baseline.before)} to ${percent(baseline.after)} on ${count(baseline.paired)} cases: ` +
      `${baseline.better.length} better, ${baseline.worse.length} worse (p = ${baseline.p_value.toPrecision(2)})`)),
    el("div.columns",
      card("Outcomes", el("table", outcomeRows)),
      tagRows.length > 0 && card("By tag", el("table", tagRows)),
      card("Confusion", confusionTable(report.confusion))),
    card("Cases, the failures first", caseList(cases.toSorted((a, b) => a.accuracy - b.accuracy))));
}

// A list of pairs, since a grid of hundreds of tools would be nearly empty.
function confusionTable(confusion) {
  const pairs = Object.entries(confusion).flatMap(([expected, row]) =>
    Object.entries(row).map(([called, number]) => ({ expected, called, number, right: expected === called })));
  const rows = pairs.toSorted((a, b) => a.right - b.right || b.number - a.number).map((pair) =>
    el("tr", el("td", pair.expected), el(pair.right ? "td" : "td.failure", pair.called), el("td", count(pair.number))));
  return el("div.scrolls", { tabindex: 0 }, table(["Expected", "Called", "Times"], rows));
}

function caseList(cases) {
  const rest = cases.slice(CASES_AT_ONCE);
  const more = el("button.quiet", { onclick: () => more.replaceWith(caseList(rest)) }, `Show more of ${count(rest.length)}`);
  return el("div", cases.slice(0, CASES_AT_ONCE).map(caseView), rest.length > 0 && more);
}

function caseView({ input, expect, trials }) {
  const worst = trials.find((trial) => trial.outcome !== "right") ?? trials[0];
  const inside = el("div");
  const open = () => fill(inside,
    el("h4", "Input"), el("div.prose", input),
    el("h4", "Expected"), expect.length ? jsonBlock(JSON.stringify(expect)) : el("p", "No call."),
    trials.map((trial, place) => el("div",
      el("h4", `Trial ${place + 1}: ${words(trial.outcome)}`),
      [trial.why, trial.text].map((text) => text && el("div.prose", text)),
      trial.calls.map((call) => el("div.code", `${call.tool}(${call.arguments})`)))));
  return el("details", { ontoggle: open }, el("summary", chip(worst.outcome), el("span", input)), inside);
}
