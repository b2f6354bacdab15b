// A call that waits, or waited, for a person.

const REASONS = {
  approval: "It needs approval.",
  untrusted: "It needs approval, because the model has read text that an outsider may have written.",
  external: "It needs its result from outside.",
  interrupted: "Its process stopped while it ran, so it may or may not have taken effect.",
  outcome_unknown: "It was interrupted, and may or may not have taken effect.",
  unsettled: "It may or may not have taken effect. Find out, and record what happened.",
};
const VERDICTS = {
  approve: ["Approved"],
  deny: ["Denied", "Reason for the denial"],
  edit: ["Edited and approved", "Arguments after the edit"],
  result: ["Given its result", "Result"],
  rerun: ["Told to run again"],
};

// What a person can do about an open question. A page that can decide puts its buttons here.
let questionActions = (question) => {
  const { Approve, ...others } = question.commands;
  return commandList(hasExpired(question) ? others : question.commands);
};

const isOpen = (question) => "commands" in question;
const hasExpired = (question) => question.expired || (question.expires != null && Date.now() / 1000 > question.expires);

function commandList(commands) {
  const rows = Object.entries(commands).map(([label, command]) =>
    [el("b", label), el("code.command", command), copyButton(command, `the command: ${label}`)]);
  return rows.length > 0 && el("div.commands", rows);
}

function repeatWarning(earlier) {
  return el("p.warning", el("b", "This may happen twice. "), "An earlier call's outcome is unknown. This one may repeat it.",
    earlier.map((call) => el("code", foldedText(call.name ? `${call.name} ${call.arguments.replace(TOKEN, readable)}` : call.id, 400))));
}

function decisionView({ verdict, text, by, time }) {
  const [done, label] = VERDICTS[verdict];
  return [
    el("p.decision", el("b", done), by ? [" by ", el("b", by)] : " (no decider was recorded)", ` on ${when(time)}`),
    text && valueView(label, text),
  ];
}

function questionCard(question, { linked = false } = {}) {
  const { name, reason, preview, expires, decision } = question;
  const expired = isOpen(question) && hasExpired(question);
  return el(decision && !isOpen(question) ? "section.card.question.decided" : "section.card.question", { "data-id": question.id },
    el("h3", name, chip(reason), expired && chip("expired"),
      isOpen(question) && expires != null && el("small", `${expired ? "expired" : "expires"} ${when(expires)}`)),
    linked && el("p.muted", el("a", { href: link({ run: question.run, step: "last" }) }, question.prompt || question.run),
      question.conversation && [" in ", el("a", { href: link({ thread: question.conversation }) }, question.conversation), " ", threadLinks(question.conversation)]),
    decision && decisionView(decision),
    decision && isOpen(question) && el("p.warning", "Its process stopped before this was carried out."),
    el("p.muted", decision ? `Asked because: ${REASONS[reason]}` : REASONS[reason], expired && " The request has expired, so it can only be denied."),
    question.may_repeat.length > 0 && repeatWarning(question.may_repeat),
    preview && valueView("Preview", preview, { json: false, whole: true }),
    valueView("Arguments", question.arguments, { whole: true }),
    isOpen(question) && questionActions(question));
}

class InboxView {
  constructor() {
    this.cards = new Keyed(el("div.stack"), (question) => questionCard(question, { linked: true }));
    this.title = el("h1");
    this.note = el("p.muted");
    this.node = el("div.page.narrow", this.title, this.note, this.cards.node);
    this.refresh();
  }

  refresh() {
    const { pending, more_pending } = index;
    this.title.textContent = pending.length ? "Waiting for a decision" : "Nothing waits";
    this.note.textContent = pending.length ? "These are the newest. For the rest, list the paused runs." : "Calls that need a decision appear here.";
    this.note.hidden = pending.length > 0 && !more_pending;
    this.cards.show(pending);
  }
}
