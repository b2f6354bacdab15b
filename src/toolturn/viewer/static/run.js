// One run, stepped through. Only the rows in sight exist, so a run's length does not matter.

const ROW_HEIGHT = 44;

function outcome(step) {
  if (step.error) return words(step.error);
  return step.end ? duration(step.end - step.time) : "";
}

const MODES = { steps: "Steps", chat: "Chat", time: "Time and cost" };
const stepLink = (run, number) => link({ run: run.summary.id, step: number + 1 });

class RunView {
  constructor(run) {
    this.run = run;
    this.name = run.summary.id;
    this.current = -1;
    this.head = el("header.head");
    this.modes = el("nav.tabs.modes", { "aria-label": "Views of the run" });
    this.timeline = el("section.card.timeline");
    this.rows = el("div.rows");
    this.list = el("div.card.steps", { tabindex: 0, role: "listbox", "aria-label": "Steps" },
      { onscroll: () => this.drawRows() }, this.rows);
    this.back = el("button", { onclick: () => this.go(this.current - 1) }, "Back");
    this.next = el("button.primary", { onclick: () => this.go(this.current + 1) }, "Next");
    this.place = el("span.place", { role: "status" });
    this.actors = el("div");
    this.body = el("div.body", { tabindex: 0, role: "region", "aria-label": "Step" });
    const detail = el("section.card.detail", el("header", this.actors, this.place, this.back, this.next), this.body);
    this.stepper = el("div.stepper", this.timeline, this.list, detail);
    this.other = el("div.stack");
    this.node = el("div.run", this.head, this.modes, this.stepper, this.other);
  }

  // A run that is at work, or that waits, opens at its end.
  open({ mode, step }) {
    this.mode = Object.hasOwn(MODES, mode) ? mode : "steps";
    this.draw();
    if (this.mode !== "steps") return;
    const atEnd = step ? step === "last" : this.run.summary.status === "running" || this.run.pending.length > 0;
    this.current = -1;
    this.go(atEnd ? Infinity : (parseInt(step, 10) || 1) - 1);
  }

  draw() {
    this.drawHead();
    fill(this.modes, Object.entries(MODES).map(([mode, label]) =>
      el("a", { href: link({ run: this.name, mode }), "data-key": mode, "aria-current": mode === this.mode }, label)));
    this.stepper.hidden = this.mode !== "steps";
    this.other.hidden = !this.stepper.hidden;
    if (this.mode === "steps") this.drawTimeline();
    else if (this.mode === "chat") fill(this.other, el("div.chat", turnView(this.run)));
    else fill(this.other, usage(this.run), waterfall(this.run));
  }

  // A reader at the last step stays at the last step.
  async refresh() {
    const run = await source.run(this.name, this.run.version);
    if (!this.node.isConnected) return;
    if (!run) return this.run.summary.status === "running" && this.drawTimeline();
    const following = this.current === this.run.steps.length - 1;
    const shown = ({ steps, pending, inner }) => JSON.stringify([steps[this.current], pending, inner]);
    const changed = shown(this.run) !== shown(run);
    this.run = run;
    this.draw();
    if (this.mode !== "steps") return;
    const number = following ? run.steps.length - 1 : this.current;
    if (number !== this.current || changed) return this.show(number);
    this.drawPlace();
  }

  go(wanted) {
    const number = Math.min(Math.max(wanted, 0), this.run.steps.length - 1);
    return number === this.current ? null : this.show(number);
  }

  async show(number) {
    this.current = number;
    const step = this.run.steps[number];
    history.replaceState(null, "", stepLink(this.run, number));
    this.drawPlace();
    this.reveal();
    fill(this.actors, actors(step));
    this.body.ariaBusy = true;
    // One request at a time, so that a held key does not queue up steps that nobody will see.
    await this.loading;
    if (number !== this.current) return;
    this.loading = source.step(this.name, number).then(
      (detail) => stepBody(this.run, number, detail),
      (error) => el("p.failure", error.message));
    const content = await this.loading;
    if (number !== this.current) return;
    fill(this.body, content);
    this.body.scrollTop = 0;
    this.body.ariaBusy = false;
  }

  key(name) {
    if (this.mode !== "steps") return false;
    const { rounds, steps } = this.run;
    const moves = {
      ArrowRight: this.current + 1, j: this.current + 1,
      ArrowLeft: this.current - 1, k: this.current - 1,
      "]": rounds.find((round) => round.step > this.current)?.step ?? steps.length,
      "[": rounds.findLast((round) => round.step < this.current)?.step ?? 0,
      Home: 0, End: steps.length,
      ...(document.activeElement === this.list && { ArrowDown: this.current + 1, ArrowUp: this.current - 1 }),
    };
    if (!Object.hasOwn(moves, name)) return false;
    this.go(moves[name]);
    return true;
  }

  drawHead() {
    const { summary, steps, pending } = this.run;
    fill(this.head,
      el("div.title",
        el("h1", { title: summary.prompt }, summary.prompt || summary.id),
        el("p", chip(summary.status),
          pending.length > 0 && el("a.waits", { href: link({ run: this.name, step: "last" }) }, `${plural(pending.length, "call")} to decide`),
          summary.conversation && el("a", { href: link({ thread: summary.conversation }) }, `Turn ${summary.turn} of ${summary.conversation}`),
          summary.parent && el("a", { href: link({ run: summary.parent }) }, "Called by another run"),
          el("code", summary.model), el("span", el("code", summary.id), " ", copyButton(summary.id, "the run's id")), when(summary.created))),
      el("div.stats",
        stat("calls", count(steps.filter((step) => step.kind === "call").length)),
        summary.failed_calls > 0 && stat("failed", count(summary.failed_calls)),
        stat("tokens", count(summary.tokens)),
        stat("cost", dollars(summary.cost)),
        stat("elapsed", duration(summary.duration))));
  }

  drawPlace() {
    const total = this.run.steps.length;
    this.place.textContent = `Step ${count(this.current + 1)} of ${count(total)}`;
    this.back.ariaDisabled = this.current === 0;
    this.next.ariaDisabled = this.current === total - 1;
    this.rows.style.height = `${total * ROW_HEIGHT}px`;
    this.markBar();
    this.drawRows();
  }

  drawTimeline() {
    fill(this.timeline, overview(this.run, (number) => this.go(number)));
    this.markBar();
  }

  markBar() {
    this.timeline.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.timeline.querySelector(`[data-step="${this.current}"]`)?.setAttribute("aria-current", true);
  }

  reveal() {
    const top = this.current * ROW_HEIGHT;
    const lowest = top + 2 * ROW_HEIGHT - this.list.clientHeight;
    this.list.scrollTop = Math.min(Math.max(this.list.scrollTop, lowest), Math.max(top - ROW_HEIGHT, 0));
    this.drawRows();
  }

  drawRows() {
    const { steps } = this.run;
    const first = Math.max(Math.floor(this.list.scrollTop / ROW_HEIGHT) - 10, 0);
    const shown = steps.slice(first, first + 20 + Math.ceil(innerHeight / ROW_HEIGHT));
    fill(this.rows, shown.map((step, place) => {
      const number = first + place;
      const position = { "aria-posinset": number + 1, "aria-setsize": steps.length };
      return el(`div.row.${step.actor}`, position,
        { id: `step-${number}`, role: "option", "aria-selected": String(number === this.current) },
        { "data-error": step.error, "data-depth": step.depth, style: { top: `${number * ROW_HEIGHT}px` }, onclick: () => this.go(number) },
        el("i", { title: ACTORS[step.actor], style: { marginLeft: `${(step.depth ?? 0) * 16}px` } }),
        el("div", el("b", step.title, step.retry > 0 && retryChip(step), step.untrusted && chip("untrusted")), el("span", step.text)),
        el("small", outcome(step)));
    }));
    this.list.setAttribute("aria-activedescendant", `step-${this.current}`);
  }
}
