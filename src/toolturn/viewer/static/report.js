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

function tally(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return counts;
}

// A case has the outcome of each of its trials, and is also "mixed" if those differ.
function outcomesOf({ trials }) {
  const outcomes = [...new Set(trials.map((trial) => trial.outcome))];
  return outcomes.length > 1 ? [...outcomes, "mixed"] : outcomes;
}

function caseList(cases) {
  const list = el("div.cases");
  const choices = [["all", cases.length], ...tally(cases.flatMap(outcomesOf))];
  const buttons = choices.map(([outcome, number], place) =>
    el("button.quiet", { onclick: () => choose(place) }, `${words(outcome)} ${count(number)}`));
  function choose(chosen) {
    buttons.forEach((button, place) => { button.ariaPressed = place === chosen; });
    const matching = chosen ? cases.filter((own) => outcomesOf(own).includes(choices[chosen][0])) : cases;
    fill(list, inPages(matching, CASES_AT_ONCE, caseView));
  }
  choose(0);
  return [el("div.choices", { role: "group", "aria-label": "Outcome" }, buttons), list];
}

function caseView({ input, expect, trials }) {
  const labels = [...tally(trials.map((trial) => trial.outcome))].map(([outcome, times]) =>
    el("span.chip", { "data-word": outcome }, words(outcome), trials.length > 1 && ` × ${times}`));
  return folded("", [el("span.line", input), labels], () => [
    valueView("Input", input, { json: false }),
    expect.length ? valueView("Expected", JSON.stringify(expect)) : [el("h4", "Expected"), el("p", "No call.")],
    trials.map((trial, place) => el("div",
      el("h4", `Trial ${place + 1}: ${words(trial.outcome)}`),
      [trial.why, trial.text].map((text) => text && el("div.prose", text)),
      trial.calls.map((call) => valueView(`Calls ${call.tool}`, call.arguments)))),
  ]);
}
