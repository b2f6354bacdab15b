// Drives one official client: node clients.mjs FOLDER CLIENT URL. A failed assertion ends it.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, client, url] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(createRequire(`${folder}/`).resolve(name)));
const headers = { "x-user": "ann" };
const stored = async (id) => (await fetch(`${url}/conversations/${id}`, { headers })).json();

async function vercel() {
  const ai = await load(client);
  const sdkVersion = Number(client.slice(2));

  function open(id, messages = []) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => (state.messages = [...state.messages, message]),
      replaceMessage: (index, message) => (state.messages = state.messages.with(index, message)),
      snapshot: structuredClone,
    };
    const chat = new ai.AbstractChat({
      id,
      state,
      transport: new ai.DefaultChatTransport({ api: `${url}/chat`, headers, body: { sdkVersion } }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onData: (part) => chat.data.push(part),
      onFinish: () => chat.finished?.(),
    });
    chat.data = [];
    return chat;
  }
  async function reload(id) {
    return open(id, await ai.validateUIMessages({ messages: (await stored(id)).messages }));
  }
  async function ask(id, text) {
    const chat = open(id);
    await chat.sendMessage({ text });
    assert.ifError(chat.error);
    return chat;
  }
  const tools = (chat) => chat.lastMessage.parts.filter(ai.isToolUIPart);
  const states = (chat) => tools(chat).map((part) => `${part.type} ${part.state}`);
  const text = (chat) => chat.lastMessage.parts.flatMap((p) => (p.type === "text" ? p.text : []));
  async function decide(chat, ...answers) {
    const finished = new Promise((resolve) => (chat.finished = resolve));
    for (const part of tools(chat).filter((part) => part.state === "approval-requested")) {
      await chat.addToolApprovalResponse({ id: part.approval.id, approved: answers.shift() });
    }
    await finished;
    assert.ifError(chat.error);
    await ai.validateUIMessages({ messages: chat.messages });
  }

  let chat = await ask("chat", "lookup:1 crash:2");
  assert.deepEqual(states(chat), ["tool-lookup output-available", "tool-crash output-error"]);
  assert.deepEqual([tools(chat)[0].input, tools(chat)[0].output], [{ n: 1 }, { found: 1 }]);
  assert.equal(chat.data[0].data.message, "Looking");
  assert.ok(chat.lastMessage.parts.some((part) => part.type === "reasoning"));
  const again = await reload("chat");
  assert.deepEqual([states(again), text(again)], [states(chat), text(chat)]);
  await again.sendMessage({ text: "你好" });
  assert.deepEqual([again.messages.length, text(again)], [4, ["You said 你好"]]);

  chat = await ask("approve", "refund:1 refund:2 note:3");
  assert.equal(tools(chat)[0].approval.descriptor.preview, "Refund $1");
  await decide(chat, true, false);
  const decided = ["refund output-available", "refund output-denied", "note output-available"];
  assert.deepEqual(states(chat), decided.map((state) => `tool-${state}`));
  assert.deepEqual(text(chat), ["Done: paid1 permission noted3"]);
  assert.deepEqual(states(await reload("approve")), states(chat));

  await ask("reload", "refund:4 note:5");
  await decide((chat = await reload("reload")), true);
  assert.deepEqual(text(chat), ["Done: paid4 noted5"]);

  await decide((chat = await ask("inner", "ask_agent:6")), true);
  assert.deepEqual(text(chat), ["Done: Done: paid6"]);
  assert.ok(states(chat).every((state) => state.endsWith("output-available")));

  chat = await ask("external", "pick:1");
  await chat.addToolOutput({ tool: "pick", toolCallId: tools(chat)[0].toolCallId, output: "red" });
  await chat.sendMessage();
  assert.deepEqual(text(chat), ["Done: red"]);

  await ask("program", "program:8");
  await decide((chat = await reload("program")), true);
  assert.deepEqual(text(chat), ["Done: paid8"]);
  assert.deepEqual(states(chat), ["tool-program output-available", "tool-refund output-available"]);

  chat = await ask("restart", "restart");
  assert.deepEqual(text(chat), [...(sdkVersion < 7 ? ["Wrong start"] : []), "You said restart"]);

  await chat.sendMessage({ text: "break" });
  assert.equal(chat.error.message, "The model could not answer (auth).");
}

async function agUi() {
  const { HttpAgent } = await load("@ag-ui/client");
  console.warn = (...words) => assert.fail(words.join(" "));

  const open = (threadId, initialMessages) =>
    new HttpAgent({ url: `${url}/ag-ui`, headers, threadId, initialMessages });
  async function ask(agent, content, options, subscriber) {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    await agent.runAgent(options, subscriber);
    return agent;
  }
  const said = (messages) =>
    messages
      .filter((message) => message.role !== "reasoning")
      .map((m) => [m.role, m.content || "", m.toolCalls?.map((call) => call.function.name)]);
  const decide = (agent, interrupts, ...payloads) =>
    agent.runAgent({
      resume: interrupts.map(({ id }, i) => ({
        interruptId: id,
        status: "resolved",
        payload: payloads[i],
      })),
    });
  const text = (agent) => agent.messages.at(-1).content;

  const custom = [];
  const onCustomEvent = ({ event }) => void custom.push(event.value.message);
  let agent = await ask(open("chat"), "lookup:1", {}, { onCustomEvent });
  assert.deepEqual(JSON.parse(agent.messages[1].toolCalls[0].function.arguments), { n: 1 });
  assert.deepEqual([text(agent), custom], ['Done: {"found":1}', ["Looking"]]);
  assert.ok(agent.messages.some((message) => message.role === "reasoning"));
  assert.deepEqual(said((await stored("chat")).messages), said(agent.messages));

  agent = await ask(open("approve"), "refund:1 refund:2 note:3");
  assert.equal(agent.pendingInterrupts[0].message, "Refund $1");
  await decide(agent, agent.pendingInterrupts, { approved: true }, { approved: false });
  assert.equal(text(agent), "Done: paid1 permission noted3");
  const sorted = (messages) => said(messages).map(String).sort();
  assert.deepEqual(sorted((await stored("approve")).messages), sorted(agent.messages));

  await ask(open("reload"), "refund:40 note:5");
  const page = await stored("reload");
  agent = open("reload", page.messages);
  await decide(agent, page.interrupts, { approved: true, editedArgs: { n: 4 } });
  assert.match(text(agent), /paid4.*noted5/s);

  agent = await ask(open("inner"), "ask_agent:6");
  await decide(agent, agent.pendingInterrupts, { approved: true });
  assert.equal(text(agent), "Done: Done: paid6");

  agent = await ask(open("program"), "program:8");
  await decide(agent, agent.pendingInterrupts, { approved: true });
  assert.equal(text(agent), "Done: paid8");

  agent = await ask(open("move on"), "refund:7");
  const resume = [{ interruptId: agent.pendingInterrupts[0].id, status: "cancelled" }];
  assert.equal(text(await ask(agent, "Never mind", { resume })), "You said Never mind");

  agent = await ask(open("restart"), "restart");
  assert.deepEqual(said(agent.messages), said((await stored("restart")).messages));

  const errors = [];
  await ask(agent, "break", {}, { onRunErrorEvent: ({ event }) => void errors.push(event.message) });
  assert.deepEqual(errors, ["The model could not answer (auth)."]);
}

await (client === "ag-ui" ? agUi() : vercel());
console.log("passed");
