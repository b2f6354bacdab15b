// Where the data comes from: the server, or the exported page itself.

function servedSource() {
  const token = new URLSearchParams(location.search).get("token");
  async function get(path, query) {
    const response = await fetch(`${path}?${new URLSearchParams({ token, ...query })}`);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
  return {
    live: true,
    index: () => get("index"),
    run: (name, known = "") => get("run", { name, known }),
    step: (name, number) => get("step", { name, number }),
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
  return {
    live: false,
    index: async () => index,
    run: async (name) => find(name),
    async step(name, number) {
      const { details } = find(name);
      const { sections, request } = details[number];
      return { sections, request: request && { ...request, body: body(details.slice(0, number + 1)) } };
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
