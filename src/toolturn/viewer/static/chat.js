// Runs as a person would read them, alone or as the turns of a conversation.

const TURNS_AT_ONCE = 30;
const ITEMS_AT_ONCE = 300;

function figures({ duration: seconds, tokens, cost, failed_calls }) {
  return el("span.figures",
    [duration(seconds), plural(tokens, "token"), cost != null && dollars(cost)].filter(Boolean).join(" · "),
    failed_calls > 0 && [" · ", el("span.failure", `${count(failed_calls)} failed`)]);
}

function totals(runs) {
  const total = (key) => sum(runs, (run) => run[key]);
  const cost = runs.some((run) => run.cost == null) ? null : total("cost");
  return { duration: total("duration"), tokens: total("tokens"), cost, failed_calls: total("failed_calls") };
}

function saidView({ role, text, attachments = [] }) {
  return el(`div.said.${role}`, el("div.prose", foldedText(text, FOLDED_TEXT)), copyButton(text, "the message"),
    attachments.map((name) => el("div.muted", `Attached: ${name}`)));
}

const chatItem = (item, turn) => (item.role === "tool" ? callView(item, turn) : saidView(item));

function callView(call, turn) {
  const status = call.status === "unknown" && turn.settled.includes(call.id) ? "settled" : call.status;
  const stopped = status === "running" && turn.summary.status !== "running";
  const summary = [el("b.line", call.name), el("code.line", inline(call.arguments)),
    call.untrusted && chip("untrusted"), call.capped && chip("capped"), chip(stopped ? "interrupted" : status)];
  const inner = turn.inner.filter((run) => run.call === call.id);
  return folded(".call", summary, () => [
    valueView("Arguments", call.arguments),
    call.questions.filter((question) => question.decision).map((question) => questionCard(question)),
    inPages(call.children, ITEMS_AT_ONCE, (child) => callView(child, turn)),
    inner.map((run) => innerRun(run, true)),
    call.result && valueView(call.capped ? "Result, capped" : "Result", call.result),
    el("p", el("a", { href: stepLink(turn, call.step) }, call.capped ? "Open the step, with the whole result" : "Open the step")),
  ], call.children.length > 0 || inner.length > 0);
}

function innerRun(summary, open) {
  const read = () => source.turn(summary.id).then((turn) => turnView({ ...turn, pending: [] }), (error) => el("p.failure", error.message));
  return folded(".call.inner", [el("b", "Inner agent"), el("code.line", summary.prompt), chip(summary.status)], read, open);
}

function turnView(turn) {
  const { summary, chat, pending } = turn;
  return el("section.turn",
    inPages(chat, ITEMS_AT_ONCE, (item) => chatItem(item, turn)),
    pending.map((question) => questionCard(question)),
    el("footer", el("p", summary.status !== "completed" && chip(summary.status), figures(summary),
      el("a", { href: stepLink(turn, 0) }, "Steps"), el("a", { href: stepLink(turn, 1) }, "Raw request"))));
}

// A page that can chat puts its link here.
let threadLinks = () => null;

class ThreadView {
  limit = TURNS_AT_ONCE;

  constructor(name) {
    this.name = name;
    this.address = link({ thread: name });
    this.head = el("header.head");
    this.earlier = el("button.quiet.more", { onclick: () => this.showEarlier() }, "Show earlier turns");
    this.turns = new Keyed(el("div.chat"), turnView);
    this.node = el("div.page.narrow", this.head, this.earlier, this.turns.node);
  }

  showEarlier() {
    this.limit += TURNS_AT_ONCE;
    return this.refresh();
  }

  async refresh() {
    const thread = await source.thread(this.name, this.limit, this.version);
    if (thread) this.draw(thread);
    return this;
  }

  draw({ turns, more, version }) {
    this.version = version;
    this.earlier.hidden = !more;
    const settled = turns.flatMap((turn) => turn.settled); // a later turn can settle an earlier one's call
    this.turns.show(turns.map(({ summary, chat, inner, pending }) => ({ summary, chat, inner, pending, settled })));
    this.drawHead(turns.map((turn) => turn.summary), more);
  }

  drawHead(runs, more) {
    const shown = more ? `The latest ${plural(runs.length, "turn")}` : plural(runs.length, "turn");
    fill(this.head, el("div.title", el("h1", this.name), el("p", shown, runs.length > 0 && figures(totals(runs)), threadLinks(this.name))));
  }
}
