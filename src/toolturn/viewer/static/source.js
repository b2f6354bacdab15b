// Where the data comes from: the server, or the exported page itself.

const token = new URLSearchParams(location.search).get("token");
const address = (path, query) => `${path}?${new URLSearchParams({ token, ...query })}`;

// Given the version that it has, the page gets null where nothing has changed.
function servedSource() {
  async function get(path, query) {
    const response = await fetch(address(path, query));
    if (!response.ok) throw new Error(await response.text());
    const { version, data } = await response.json();
    return data && { ...data, version };
  }
  return {
    live: true,
    index: (known = "") => get("index", { known }),
    runs: (query) => get("runs", query),
    run: (name, known = "") => get("run", { name, known }),
    step: (name, number) => get("step", { name, number }),
    turn: (name) => get("turn", { name }),
    thread: (name, limit, known = "") => get("thread", { name, limit, known }),
    report: (name) => get("report", { name }),
  };
}

function exportedSource({ index, runs, reports }) {
  function find(name) {
    const run = runs.find((candidate) => candidate.summary.id === name);
    if (!run || run.error) throw new Error(run?.error ?? "This run is not in the file.");
    return run;
  }
  // Each request is kept as a change to the one before.
  function body(details) {
    let text = "";
    for (const { request } of details.filter((detail) => detail.request)) {
      const [start, middle, end] = request.change;
      text = text.slice(0, start) + middle + text.slice(text.length - end);
    }
    return text;
  }
  function mentions({ summary, steps = [], details = [] }, wanted) {
    const said = details.flatMap(({ sections }) => sections).filter(([label, , form]) =>
      ["text", "json"].includes(form) && !["Tools", "Instructions"].includes(label));
    const texts = [summary.id, summary.conversation ?? "", ...steps.filter((step) => step.call).map((step) => step.title),
      ...said.map(([, text, form]) => (form === "json" ? text.replace(TOKEN, readable) : text))];
    return texts.some((text) => text.toLowerCase().includes(wanted));
  }
  return {
    live: false,
    index: async () => ({ ...index, more: false }),
    async runs({ text, status }) {
      const found = runs.filter((run) => [run.summary.status, ""].includes(status) && mentions(run, text.toLowerCase()));
      return { runs: found.map((run) => run.summary), more: false };
    },
    run: async (name) => find(name),
    turn: async (name) => find(name),
    async thread(name, limit) {
      const turns = runs.filter((run) => run.summary.conversation === name && !run.error);
      turns.sort((a, b) => a.summary.turn - b.summary.turn);
      return { turns: turns.slice(-limit), more: turns.length > limit };
    },
    async step(name, number) {
      const { details } = find(name);
      const { request } = details[number];
      return { ...details[number], request: request && { ...request, body: body(details.slice(0, number + 1)) } };
    },
    async report(name) {
      const report = new Map(reports).get(name);
      if (!report) throw new Error("This report is not in the file.");
      return report;
    },
  };
}

const exported = JSON.parse(byId("data").textContent);
const source = exported ? exportedSource(exported) : servedSource();
