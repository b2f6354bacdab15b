// What `toolturn serve` adds to the viewer: a chat, and buttons that decide.

const { prefix } = JSON.parse(byId("served").textContent);
const chatOf = (conversation) => (conversation?.startsWith(prefix) ? conversation.slice(prefix.length) : null);

const STOPPED = "The server does not answer. Start `toolturn serve` again, and open the new address that it prints.";

// `body` is JSON text, so that an edited number keeps every digit.
async function post(path, body) {
  const response = await fetch(address(path), { method: "POST", headers: { "Content-Type": "application/json" }, body })
    .catch(() => { throw new Error(STOPPED); });
  if (response.ok) return response;
  const text = await response.text();
  throw new Error(isJson(text) ? JSON.parse(text).error : text);
}

async function* chunksOf(response) {
  let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const events = (rest + text).split("\n\n");
    rest = events.pop();
    for (const event of events) if (event.startsWith("data: {")) yield JSON.parse(event.slice("data: ".length));
  }
}

// For what goes wrong after the card that caused it has gone.
function notify(text) {
  const notice = el("p.card.notice", { role: "alert" }, el("span.failure", text),
    el("button.quiet", { onclick: () => notice.remove() }, "Close"));
  document.querySelector(".notice")?.remove();
  document.body.append(notice);
}

const indented = (json) => jsonLines(json).map(({ indent, tokens }) =>
  "  ".repeat(indent) + tokens.map((token) => (token === ":" ? ": " : token)).join("")).join("\n");

function editedArguments(text) {
  if (!isJson(text) || !text.trimStart().startsWith("{")) throw new Error("The arguments must be a JSON object.");
  return `{"arguments": ${text}}`;
}

// A choice with a `field` first asks for text, which `body` is given.
function choicesFor(question) {
  const json = JSON.stringify;
  const approve = { label: "Approve", body: () => json({ approved: true }) };
  const edit = { label: "Edit", field: "Arguments as JSON", text: indented(question.arguments), submit: "Approve as edited", body: editedArguments };
  const deny = { label: "Deny", field: "Reason, which the model is told", submit: "Deny the call", body: (reason) => json({ approved: false, reason }) };
  const result = (label) => ({ label, field: "Its result", submit: "Record the result", body: (text) => json({ result: text }) });
  const failed = { label: "It had no effect", body: () => json({ error: "The call had no effect." }) };
  const rerun = { label: "Run it again", body: () => json({ rerun: true }) };
  const resume = { label: "Resume the run", body: () => json({ resume: true }) };
  if (hasExpired(question)) return [deny];
  if (question.decision) return question.can_deny ? [resume, deny] : [resume];
  switch (question.reason) {
    case "external": return [result("Give the result"), deny];
    case "unsettled": return [result("It took effect"), failed];
    case "interrupted":
    case "outcome_unknown": return [result("It took effect"), rerun, deny];
    default: return [approve, edit, deny];
  }
}

// By the second click of a double click, another call's button may be under the pointer.
const onFirstClick = (act) => ({ onclick: (event) => event.detail > 1 || act() });

function decisionForm(question) {
  const box = el("fieldset.decide");
  const status = el("p", { role: "status" });

  async function send(choice, text) {
    try {
      const body = choice.body(text);
      main.focus({ preventScroll: true }); // so that a second Enter decides nothing else
      box.disabled = true;
      fill(status, el("span.muted", "Resuming the run…"));
      const { error } = await (await post(`approvals/${encodeURIComponent(question.id)}`, body)).json();
      if (error) notify(`The decision is recorded, and then the run stopped. ${error}`);
    } catch (error) {
      box.disabled = false;
      if (box.isConnected) fill(status, el("span.failure", error.message));
      else notify(error.message);
    }
  }

  function ask(choice) {
    const field = el(choice.text ? "textarea.code" : "textarea", { rows: Math.min(choice.text?.split("\n").length ?? 2, 16), spellcheck: "false" });
    field.value = choice.text ?? "";
    fill(box, el("label", el("h4", choice.field), field),
      el("button.primary", onFirstClick(() => send(choice, field.value)), choice.submit),
      el("button", { onclick: () => offer(choice) }, "Cancel"), status);
    field.focus();
  }

  const choices = choicesFor(question);
  function offer(focused) {
    const buttons = choices.map((choice, place) =>
      el(place ? "button" : "button.primary", onFirstClick(() => (choice.field ? ask(choice) : send(choice))), choice.label));
    fill(status);
    fill(box, buttons, status);
    buttons[choices.indexOf(focused)]?.focus();
  }
  offer();
  return box;
}

// A run's cards are drawn anew whenever it resumes. What was typed in them stays.
const forms = new Map();
let focusedField = null;
addEventListener("focusin", ({ target }) => { focusedField = target.closest(".decide") && target; });

function formFor(question) {
  const key = `${question.id} ${hasExpired(question)} ${question.decision?.verdict}`;
  if (!forms.has(key)) forms.set(key, decisionForm(question));
  const form = forms.get(key);
  if (form.contains(focusedField)) requestAnimationFrame(() => focusedField?.focus({ preventScroll: true }));
  return form;
}

const CALL_STATUSES = {
  "tool-input-available": "running", "tool-output-available": "succeeded", "tool-output-error": "failed",
  "tool-output-denied": "denied", "tool-approval-request": "pending",
};

// A turn while it streams. The stored turn takes its place when it stops.
class LiveTurn {
  parts = new Map();
  ofStep = [];

  constructor(prompt) {
    this.working = el("p.muted.working", "Working…");
    this.node = el("section.turn", saidView({ role: "user", text: prompt }), this.working);
  }

  part(id, make) {
    if (!this.parts.has(id)) {
      this.parts.set(id, make());
      this.ofStep.push(this.parts.get(id));
      this.working.before(this.parts.get(id));
    }
    return this.parts.get(id);
  }

  take({ type, id, delta, toolCallId, toolName, input, data, errorText }) {
    if (type === "start-step") this.ofStep = [];
    else if (type === "reset-step") this.ofStep.splice(0).forEach((node) => node.remove());
    else if (type === "text-delta") this.part(id, () => el("div.said.assistant.prose")).append(visible(delta));
    else if (type === "reasoning-delta") this.part(id, () => el("div.muted.prose")).append(visible(delta));
    else if (type === "data-progress") fill(this.working, el("span", data.message || "Working…"));
    else if (type === "error") this.error = errorText;
    else if (Object.hasOwn(CALL_STATUSES, type)) {
      const call = this.part(toolCallId, () => el("div.call.live", el("b.line", toolName), el("code.line", inline(JSON.stringify(input ?? {}))), el("span")));
      fill(call.lastChild, chip(CALL_STATUSES[type]));
    }
  }
}

class ChatView extends ThreadView {
  live = null;

  constructor(chat) {
    super(prefix + chat);
    this.chat = chat;
    this.address = link({ chat });
    this.field = el("textarea", { rows: 2, placeholder: "Write a message", "aria-label": "Message", onkeydown: (event) => this.onKey(event) });
    this.button = el("button.primary", { onclick: () => this.send() }, "Send");
    this.hint = el("p.muted");
    this.streamed = el("div.chat", { role: "log" });
    this.node.classList.add("talk");
    this.node.append(this.streamed, el("div.composer", this.hint, this.field, this.button));
  }

  open() {
    main.scrollTop = main.scrollHeight;
    this.field.focus();
  }

  onKey(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.send();
  }

  // A reader at the end stays at the end.
  following(change) {
    const atEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 80;
    change();
    if (atEnd && this.node.isConnected) main.scrollTop = main.scrollHeight;
  }

  draw(thread) {
    if (this.live) return; // the stored turn would show the streamed one twice
    this.following(() => {
      fill(this.streamed);
      super.draw(thread);
      const waits = thread.turns.at(-1)?.summary.status === "paused";
      this.hint.textContent = waits ? "A new message denies the calls that wait." : "";
    });
  }

  drawHead(runs) {
    fill(this.head, el("div.title", el("h1", runs[0]?.turn === 1 ? runs[0].prompt : runs.length ? "Chat" : "New chat"),
      el("p", runs.length ? [figures(totals(runs)), el("a", { href: link({ thread: this.name }) }, "Open in the viewer")] : "Ask the agent something.")));
  }

  async send() {
    const text = this.field.value;
    if (this.live || !text.trim()) return;
    const live = (this.live = new LiveTurn(text));
    this.field.value = "";
    this.button.ariaDisabled = true;
    fill(this.streamed, live.node);
    this.open();
    const message = { role: "user", parts: [{ type: "text", text }] };
    let response;
    try {
      response = await post("chat", JSON.stringify({ id: this.chat, message, sdkVersion: 7 }));
      for await (const chunk of chunksOf(response)) this.following(() => live.take(chunk));
    } catch (error) {
      live.error = error instanceof TypeError ? STOPPED : error.message;
      if (!response) {
        live.node.remove();
        this.field.value ||= text;
      }
    }
    live.working.remove();
    if (live.error) notify(live.error);
    this.live = this.version = null;
    this.button.ariaDisabled = false;
    await this.refresh().catch(() => {}); // the next poll reports it
  }
}

let chats = { version: null, items: [] };

function chatList({ name }) {
  if (chats.version !== index.version) readChats();
  const items = chats.items.filter((chat) => matchesFilter(chat.prompt, chat.id)).map((chat) =>
    listItem(link({ chat: chat.id }), chat.id === name, chat.prompt, el("small", chip(chat.status), stamp(chat.updated))));
  return [listItem("#chat", false, "+ New chat"), items];
}

async function readChats() {
  chats.version = index.version;
  const response = await fetch(address("conversations")).catch(() => null);
  if (!response?.ok) return;
  chats.items = await response.json();
  drawList();
}

const suggestedCommands = questionActions;
questionActions = (question) => (chatOf(question.conversation) ? formFor(question) : suggestedCommands(question));
threadLinks = (conversation) => chatOf(conversation) && el("a", { href: link({ chat: chatOf(conversation) }) }, "Continue the chat");
places = {
  chat: { label: "Chat", list: chatList, open: (name) => new ChatView(name || crypto.randomUUID().slice(0, 8)).refresh() },
  pending: { ...places.pending, label: "Inbox" },
  run: places.run,
  thread: places.thread,
};
home = () => "chat";
