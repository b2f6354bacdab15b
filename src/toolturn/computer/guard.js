// Runs in every frame before the page's own scripts. It stops forms and WebSocket messages, tells
// Python through the bindings that start with `name`, and sends them once they are approved.
//
// A form is intercepted at two points. The model's click or Enter is stopped before any handler
// sees it, and replayed; that approval is good for one write. Any other form is copied as it is
// about to leave, and the copy is what an approval sends.
({ name, key, intercept, blockClipboard }) => {
  const INPUT_EVENTS = ["pointerdown", "pointerup", "click", "keydown", "input"];
  const REACTION_MS = 1000;
  const MAX_ROUTINE = 200;
  const HANDLER_MICROTASKS = 1000;
  const listen = EventTarget.prototype.addEventListener;
  const stop = (event) => {
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  if (blockClipboard) {
    for (const type of ["copy", "cut", "paste"]) listen.call(window, type, stop, true);
  }
  if (!intercept) return;

  // Through the prototype, since a field named "action" or "submit" hides the form's own.
  const forms = HTMLFormElement.prototype;
  const { submit, requestSubmit } = forms;
  const { attachShadow, matches } = Element.prototype;
  const own = (form, property) => Reflect.get(forms, property, form);
  let pending = null;
  let approved = null; // the click or Enter that was approved, until it has led to a write
  let handling = false; // whether its handlers are running
  let unapproved = false; // whether the handlers of any other submission are
  let requesting = false; // whether a script is inside requestSubmit

  const setting = (form, button, property) => {
    const override = `form${property[0].toUpperCase()}${property.slice(1)}`;
    return button?.hasAttribute(override) ? button[override] : own(form, property);
  };
  const labelOf = (field) => String(field.name || field.id || field.type || "");
  const textOf = (button) =>
    button?.innerText.trim() || button?.ariaLabel || button?.alt || button?.value || "";
  // With the fields that have no name, which a handler may read.
  const describe = (form, button) => {
    const fields = [];
    for (const field of own(form, "elements")) {
      const { type, value } = field;
      if (field.disabled || /^(submit|image|button|reset|fieldset)$/.test(type)) continue;
      if (/^(checkbox|radio)$/.test(type) && !field.checked) continue;
      if (type === "hidden" && !field.name && !field.id) continue;
      const chosen = field.selectedOptions && [...field.selectedOptions].map((o) => o.value);
      fields.push([labelOf(field), String(chosen ?? value ?? ""), String(type)]);
    }
    if (button?.name) fields.push([button.name, button.value, "submit"]);
    const method = setting(form, button, "method").toUpperCase();
    return { method, url: setting(form, button, "action"), fields };
  };
  const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
  const isApproved = (form, button) =>
    form === approved?.form && same(describe(form, button), approved.shown);
  const report = (description, proceed) => {
    pending = { described: JSON.stringify(description), proceed };
    approved = null;
    window[`${name}_form`](pending.described);
  };

  const copyOf = (form, button) => {
    const entries = [...new FormData(form, button?.form === form ? button : null)];
    const settings = {};
    for (const property of ["action", "method", "enctype", "target", "acceptCharset", "rel"]) {
      settings[property] = setting(form, button, property);
    }
    const shown = describe(form, button);
    const types = new Map(shown.fields.map(([label, , type]) => [label, type]));
    const fields = entries.map(([label, v]) => [label, v.name ?? v, types.get(label) ?? ""]);
    const send = () => {
      const copy = Object.assign(document.createElement("form"), settings);
      copy.onformdata = ({ formData }) => entries.forEach((entry) => formData.append(...entry));
      const host = document.createElement("div");
      host.attachShadow({ mode: "closed" }).append(copy); // out of reach of the page's listeners
      document.documentElement.append(host);
      submit.call(copy);
      host.remove();
      return true;
    };
    return [{ ...shown, fields, settings, button: textOf(button) }, send];
  };
  // The last check before the browser sends a form. Passing it spends the approval.
  const mayLeave = (form, button) => {
    if (setting(form, button, "method") === "dialog" || !own(form, "isConnected")) return true;
    const leaves = isApproved(form, button);
    if (leaves) approved = null;
    return leaves;
  };

  const listening = new WeakSet();
  EventTarget.prototype.addEventListener = function (...given) {
    const node = this ?? window;
    // Playwright itself listens for clicks on the window.
    if (given[0] === "submit" || (given[0] === "click" && node !== window)) listening.add(node);
    return listen.apply(this, given);
  };
  const hasHandler = (node) => listening.has(node) || Boolean(node.onsubmit || node.onclick);
  // A hidden field may tick. If it has, the form is asked about again as it leaves.
  const visible = (shown) => ({ ...shown, fields: shown.fields.filter((f) => f[2] !== "hidden") });
  const beforeHandlers = (event, form, button, byModel) => {
    if (setting(form, button, "method") === "dialog" || isApproved(form, button)) return;
    if (!byModel) {
      // The script may change the form next, so its handlers cannot wait. What they send does.
      unapproved = true;
      setTimeout(() => (unapproved = false));
      return onInput();
    }
    stop(event);
    const shown = describe(form, button);
    const scripted = event.composedPath().some(hasHandler);
    report({ ...shown, button: textOf(button), scripted }, (ticket) => {
      const unchanged = same(visible(describe(form, button)), visible(shown));
      if (!unchanged || !(button?.isConnected ?? own(form, "isConnected"))) return false;
      approved = { form, button, shown, ticket };
      if (button) button.click();
      else requestSubmit.call(form);
      return true;
    });
  };
  // Any listener may stop the event, so each node on its path gets a last one.
  const afterHandlers = (event, check) => {
    const path = event.composedPath();
    for (const node of path) {
      for (const capture of [true, false]) {
        const isEnd = node === path.at(-1) && !capture;
        const last = (seen) => seen === event && (isEnd || event.cancelBubble) && check();
        listen.call(node, event.type, last, { capture, once: true });
      }
    }
    event.stopImmediatePropagation = () => {
      Event.prototype.stopImmediatePropagation.call(event);
      check();
    };
  };
  const checked = new WeakSet(); // an event may pass several watched roots
  const onSubmit = (event) => {
    const { target: form, submitter, isTrusted } = event;
    if (!(form instanceof HTMLFormElement) || checked.has(event)) return;
    checked.add(event);
    beforeHandlers(event, form, submitter, isTrusted && !submitter && !requesting);
    afterHandlers(event, () => {
      if (!isTrusted || event.defaultPrevented) return;
      const approval = approved;
      let copy = null;
      if (!mayLeave(form, submitter)) {
        event.preventDefault();
        copy = copyOf(form, submitter);
        queueMicrotask(() => copy && report(...copy));
      }
      // A handler that has stopped the event may yet cancel it.
      event.preventDefault = () => {
        delete event.preventDefault;
        event.preventDefault();
        if (event.eventPhase === Event.NONE) return;
        copy = null;
        approved = approval;
      };
    });
  };
  // At the click already, since the button's own handler may send the form.
  const onClick = (event) => {
    const button = event.composedPath().find((n) => n.form && /^(submit|image)$/.test(n.type));
    if (!button) return;
    const { form } = button;
    const refused = !setting(form, button, "noValidate") && matches.call(form, ":invalid");
    watchPath(event);
    beforeHandlers(event, form, button, event.isTrusted && !refused);
  };
  const onInvalid = ({ target: field }) =>
    window[`${name}_invalid`](labelOf(field), field.validationMessage ?? "");
  // A submit event does not leave its shadow root.
  const watch = (root) => {
    listen.call(root, "submit", onSubmit, true);
    listen.call(root, "click", onClick, true);
    listen.call(root, "invalid", onInvalid, true);
    return root;
  };
  const watchPath = (event) => event.composedPath().filter((n) => n instanceof ShadowRoot).map(watch);
  let lastInput = -Infinity;
  const onInput = () => (lastInput = performance.now());
  const arm = () => {
    for (const type of INPUT_EVENTS) listen.call(window, type, onInput, true);
    listen.call(watch(window), "keydown", watchPath, true);
  };
  arm();
  new MutationObserver(arm).observe(document, { childList: true }); // document.open drops listeners

  const watchedHosts = new WeakSet();
  Element.prototype.attachShadow = function (options) {
    watchedHosts.add(this);
    return watch(attachShadow.call(this, options));
  };
  forms.requestSubmit = function (button) {
    watch(this.getRootNode());
    requesting = true;
    try {
      requestSubmit.call(this, button);
    } finally {
      requesting = false;
    }
  };
  forms.submit = function () {
    if (mayLeave(this, null)) submit.call(this);
    else report(...copyOf(this, null));
  };

  // A closed shadow root that the parser made hides its form. All that shows is a navigation from
  // the root's host, with a query. (A POST from there is stopped outside the page.)
  const fromHiddenForm = ({ sourceElement: host, destination }) => {
    if (!host || host.shadowRoot || watchedHosts.has(host)) return false;
    return !matches.call(host, "a, area, form, button, input") && destination.url.includes("?");
  };
  window.navigation?.addEventListener("navigate", (event) => {
    const { sourceElement, destination, formData } = event;
    const fromHandler = unapproved && !sourceElement && !destination.sameDocument;
    if (formData || !(fromHandler || fromHiddenForm(event))) return;
    const { origin, pathname, searchParams } = new URL(destination.url);
    const fields = [...searchParams].map(([label, value]) => [label, value, ""]);
    event.preventDefault();
    report({ method: "GET", url: origin + pathname, fields }, () => {
      location.assign(destination.url);
      return true;
    });
  });

  // A handler may empty or disable a field before it sends, but not put anything else in one.
  const spendApproval = () => {
    if (!handling || !approved) return null;
    const { form, button, shown, ticket } = approved;
    const now = describe(form, button);
    const known = new Set(shown.fields.map(String));
    const unchanged = now.fields.every((field) => !field[1] || known.has(String(field)));
    approved = null;
    return unchanged && now.method === shown.method && now.url === shown.url ? ticket : null;
  };
  // Python knows the handlers' requests by a fragment, which no server is sent.
  const marked = (url, method = "GET") => {
    const ticket = /^(GET|HEAD|OPTIONS)$/i.test(method) ? null : spendApproval();
    const mark = ticket ?? (unapproved && name);
    return mark ? `${String(url).split("#")[0]}#${mark}` : url;
  };
  const { fetch } = window;
  window.fetch = async (target, options) => {
    if (!handling && !unapproved) return fetch(target, options);
    if (!(target instanceof Request)) return fetch(marked(target, options?.method), options);
    const request = new Request(target, options);
    const url = marked(request.url, request.method);
    const body = request.body ? await request.arrayBuffer() : null;
    return fetch(url, new Proxy(request, { get: (_, k) => (k === "body" ? body : request[k]) }));
  };
  const { open } = XMLHttpRequest.prototype;
  XMLHttpRequest.prototype.open = function (method, url, ...rest) {
    open.call(this, method, marked(url, method), ...rest);
  };
  const { sendBeacon } = Navigator.prototype;
  Navigator.prototype.sendBeacon = (url, data) =>
    sendBeacon.call(navigator, marked(url, "POST"), data);

  // Only a reaction to input is intercepted: a socket closes if its heartbeat stops.
  const { send } = WebSocket.prototype;
  const routine = new Set();
  const denied = new Set();
  WebSocket.prototype.send = function (data) {
    const reacting = performance.now() - lastInput < REACTION_MS;
    if (!reacting && typeof data === "string" && routine.size < MAX_ROUTINE) routine.add(data);
    const passes = !denied.has(data) && (!reacting || routine.has(data) || spendApproval());
    if (passes || this.readyState !== WebSocket.OPEN) return send.call(this, data);
    const copy = new Blob([data]); // the page may reuse its buffer
    const binary = data instanceof Blob || data instanceof ArrayBuffer || ArrayBuffer.isView(data);
    const text = binary ? `(${copy.size} bytes)` : String(data);
    window[`${name}_message`](this.url, text).then((verdict) => {
      if (verdict === "denied") denied.add(text);
      if (verdict !== "approved") return;
      denied.delete(text);
      send.call(this, binary ? copy : text);
    });
  };

  const release = async (given, described, ticket) => {
    if (given !== key) return false;
    approved = null;
    if (!pending || pending.described !== described) return false;
    const { proceed } = pending;
    pending = null;
    onInput();
    unapproved = false;
    handling = true;
    try {
      if (!proceed(ticket)) return false;
      // Async handlers continue in microtasks, between which no timer or response can run.
      for (let turn = 0; turn < HANDLER_MICROTASKS; turn++) await null;
    } finally {
      handling = false;
    }
    return true;
  };
  Object.defineProperty(window, `${name}_release`, { value: release });
}
