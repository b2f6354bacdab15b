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
const MESSAGES_BESIDE = 30;

function actors(step) {
  const actor = (name) => el(`span.actor.${name}`, { "aria-current": step.actor === name }, ACTORS[name]);
  const arrow = (sign) => el("span.arrow", { "data-active": Boolean(sign), "aria-hidden": true }, sign ?? "·");
  return el("div.actors", { role: "img", "aria-label": `${ACTORS[step.actor]} acts` },
    actor("model"), arrow({ request: "←", reply: "→" }[step.kind]),
    actor("application"), arrow({ call: "⇄" }[step.kind]), actor("tool"));
}

function stepBody(run, number, { sections, questions, request }) {
  const step = run.steps[number];
  const facts = sections.filter(([, , form]) => form === "fact");
  if (step.end) facts.unshift(["Took", duration(step.end - step.time)]);
  const content = ([label, text, form]) => {
    if (form === "warning") return el("p.warning", el("b", `${label}. `), text);
    if (form === "image") return [el("h4", label), el("img", { src: text, alt: label })];
    return valueView(label, text, { json: form === "json" });
  };
  const isLast = number === run.steps.length - 1;
  const stillOpen = (question) => run.pending.find(({ id, decision }) => id === question.id && !decision === !question.decision);
  const cards = isLast && !questions.length ? run.pending : questions.map((question) => stillOpen(question) ?? question);
  return [
    el("h3", step.title, marks(step), el("small", EXPLANATIONS[step.kind] ?? "")),
    facts.length > 0 && el("dl", facts.map(([label, text]) => el("div", el("dt", label), el("dd", text)))),
    sections.filter(([, , form]) => form !== "fact").map(content),
    cards.map((question) => questionCard(question)),
    isLast && !cards.length && commandList(run.commands),
    step.kind === "call" && run.inner.filter(({ call }) => call === step.call).map((inner) => innerRun(inner, true)),
    request && el("div.beside", chatBefore(run, number), el("div.raw", requestView(request))),
  ];
}

const marks = (step) => [step.error && chip(step.error), step.retry > 0 && retryChip(step), step.untrusted && chip("untrusted")];
const retryChip = (step) => el("span.chip", { "data-word": "retry" }, `retry ${step.retry}`);

function chatBefore(run, number) {
  const { conversation, turn } = run.summary;
  const items = run.chat.filter((item) => item.step < number);
  const box = el("div.messages", { tabindex: 0, role: "region", "aria-label": "The chat so far" });
  const draw = (from) => fill(box,
    from > 0 && el("button.quiet", { onclick: () => draw(0) }, `Show ${count(from)} earlier`),
    items.slice(from).map((item) => chatItem(item, run)));
  draw(Math.max(items.length - MESSAGES_BESIDE, 0));
  requestAnimationFrame(() => { box.scrollTop = box.scrollHeight; });
  return el("div.read",
    el("div.toolbar", el("b", "Chat"),
      conversation && turn > 1 && el("a.muted", { href: link({ thread: conversation }) }, "Earlier turns")),
    box);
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
      to > from && el("div.fresh", { title: "New since the previous request" }, jsonNodes(lines.slice(from, Math.min(to, stop)))),
      el("div", jsonNodes(lines.slice(Math.max(from, to), stop))),
      more(lines.length - stop));
  };
  draw(Math.max(from - LINES_AROUND, 0), from + 10 * LINES_AROUND);
  requestAnimationFrame(() => { code.scrollTop = (code.querySelector(".fresh")?.offsetTop ?? 0) - 40; });
  const file = new Blob([body], { type: "application/json" });
  return [
    el("div.toolbar",
      el("code", path ? `POST ${path}` : "Request"),
      el("span.muted", `${count(file.size)} bytes`),
      copyButton(body, "the request"),
      el("button.quiet", { onclick: () => download(file, "request.json") }, "Download")),
    code,
    el("p.muted.line", { title: note }, note),
  ];
}

function download(file, name) {
  const href = URL.createObjectURL(file);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}
