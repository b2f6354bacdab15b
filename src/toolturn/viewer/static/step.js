// One step: who acts, and everything that was said.

const ACTORS = { model: "Model", application: "Application", tool: "Tool" };
const EXPLANATIONS = {
  prompt: "The application starts the run.",
  request: "The application sends the history and the tools' declarations.",
  reply: "The model only writes. It runs nothing itself.",
  call: "The call is valid and allowed, so the tool runs.",
  answer: "The application answers the call without running the tool.",
  pending: "The call does not run until somebody decides.",
};
const LINES_AROUND = 400;

function actors(step) {
  const actor = (name) => el(`span.actor.${name}`, { "aria-current": step.actor === name }, ACTORS[name]);
  const arrow = (sign) => el("span.arrow", { "data-active": Boolean(sign), "aria-hidden": true }, sign ?? "·");
  return el("div.actors", { role: "img", "aria-label": `${ACTORS[step.actor]} acts` },
    actor("model"), arrow({ request: "←", reply: "→" }[step.kind]),
    actor("application"), arrow({ call: "⇄" }[step.kind]), actor("tool"));
}

function stepBody(step, { sections, request }) {
  const facts = sections.filter(([, , form]) => form === "fact");
  if (step.end) facts.unshift(["Took", duration(step.end - step.time)]);
  const content = (label, text, form) => {
    if (form === "image") return el("img", { src: text, alt: label });
    return form === "json" ? jsonBlock(text) : el("div.prose", text);
  };
  return [
    el("h3", step.title, step.error && chip(step.error), el("small", EXPLANATIONS[step.kind] ?? "")),
    facts.length > 0 && el("dl", facts.map(([label, text]) => el("div", el("dt", label), el("dd", text)))),
    sections.filter(([, , form]) => form !== "fact").map((section) => [el("h4", section[0]), content(...section)]),
    request && requestView(request),
  ];
}

function requestView({ path, note, body, change: [kept, middle] }) {
  const lines = jsonLines(body);
  const place = (found) => (found < 0 ? lines.length : found);
  // Before `from` and from `to` on, the request is the same as the one before it.
  const from = kept ? place(lines.findIndex((line) => line.end > kept + 1)) : 0;
  const to = kept ? Math.max(from, place(lines.findIndex((line) => line.start >= kept + middle.length))) : 0;
  const code = el("div.code.request", { tabindex: 0, role: "region", "aria-label": "Request body" });
  const draw = (start, stop) => {
    const more = (hidden) => hidden > 0 &&
      el("button.quiet", { onclick: () => draw(0, Infinity) }, `Show ${count(hidden)} more lines`);
    fill(code,
      more(start),
      el("div", jsonNodes(lines.slice(start, from))),
      to > from && el("div.fresh", jsonNodes(lines.slice(from, Math.min(to, stop)))),
      el("div", jsonNodes(lines.slice(Math.max(from, to), stop))),
      more(lines.length - stop));
  };
  draw(Math.max(from - LINES_AROUND, 0), from + 10 * LINES_AROUND);
  requestAnimationFrame(() => { code.scrollTop = (code.querySelector(".fresh")?.offsetTop ?? 0) - 40; });
  const file = new Blob([body], { type: "application/json" });
  return [
    el("div.toolbar",
      el("code", path ? `POST ${path}` : "Request"),
      el("span.muted", `${count(file.size)} bytes${to > from ? " · new lines are marked" : ""}`),
      el("button.quiet", { onclick: () => download(file, "request.json") }, "Download")),
    code,
    el("p.muted", note),
  ];
}

function download(file, name) {
  const href = URL.createObjectURL(file);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

function pendingCard({ run, name, reason, arguments: given, preview, expires, command }, linked) {
  return el("section.card.pending",
    el("h3", name, chip(reason),
      expires && el("small", `expires ${when(expires)}`),
      linked && el("a", { href: link({ run, step: "last" }) }, run)),
    linked && [preview && el("div.prose", preview), jsonBlock(given)],
    command && el("code.command", command));
}
