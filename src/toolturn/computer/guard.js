// Runs in every frame before the page's own scripts. It stops a form from being submitted, tells
// Python through the binding called `name`, and carries the submission out once it is approved.
({ name, key, holdForms, blockClipboard }) => {
  const listen = EventTarget.prototype.addEventListener;
  const stop = (event) => {
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  if (blockClipboard) {
    for (const type of ["copy", "cut", "paste"]) listen.call(window, type, stop, true);
  }
  if (!holdForms) return;

  // Through the prototype, since a field named "action" or "submit" hides the form's own.
  const forms = HTMLFormElement.prototype;
  const { submit, requestSubmit } = forms;
  const own = (form, property) => Reflect.get(forms, property, form);
  let held = null;
  let approved = null;

  const methodOf = (form, button) => button?.formMethod || own(form, "method");
  const describe = ({ form, button }) => {
    const fields = [];
    for (const field of own(form, "elements")) {
      const { type, value } = field;
      if (field.disabled || /^(hidden|submit|image|button|reset|fieldset)$/.test(type)) continue;
      if (/^(checkbox|radio)$/.test(type) && !field.checked) continue;
      const chosen = field.selectedOptions && [...field.selectedOptions].map((o) => o.value);
      const label = field.name || field.id || type || "";
      fields.push([String(label), String(chosen ?? value ?? ""), type === "password"]);
    }
    if (button?.name) fields.push([button.name, button.value, false]);
    const url = button?.hasAttribute("formaction") ? button.formAction : own(form, "action");
    return JSON.stringify({ method: methodOf(form, button).toUpperCase(), url, fields });
  };
  const holds = (form, button, proceed) => {
    if (form === approved || methodOf(form, button) === "dialog") return false;
    held = { form, button, proceed };
    window[name](describe(held));
    return true;
  };

  const onSubmit = (event) => {
    const { target: form, submitter, isTrusted } = event;
    if (!(form instanceof HTMLFormElement)) return;
    const proceed = isTrusted
      ? () => requestSubmit.call(form, submitter)
      : () => form.dispatchEvent(new SubmitEvent("submit", event));
    if (holds(form, submitter, proceed)) stop(event);
  };
  // At the click already, since the button's own handler may send the form.
  const onClick = (event) => {
    const button = event.composedPath().find((n) => n.form && /^(submit|image)$/.test(n.type));
    if (button && holds(button.form, button, () => button.click())) stop(event);
  };
  // A submit event does not leave its shadow root.
  const watch = (root) => {
    listen.call(root, "submit", onSubmit, true);
    listen.call(root, "click", onClick, true);
    return root;
  };
  const watchPath = (event) => event.composedPath().filter((n) => n instanceof ShadowRoot).map(watch);
  const arm = () => listen.call(watch(window), "keydown", watchPath, true);
  arm();
  new MutationObserver(arm).observe(document, { childList: true }); // document.open drops listeners

  const { attachShadow } = Element.prototype;
  Element.prototype.attachShadow = function (options) {
    return watch(attachShadow.call(this, options));
  };
  forms.requestSubmit = function (button) {
    watch(this.getRootNode());
    requestSubmit.call(this, button);
  };
  forms.submit = function () {
    if (!holds(this, null, () => submit.call(this))) submit.call(this);
  };

  const release = (given, shown) => {
    if (given !== key) return false;
    approved = null;
    if (!held?.form.isConnected || describe(held) !== shown) return false;
    const { form, proceed } = held;
    [approved, held] = [form, null];
    proceed();
    return true;
  };
  Object.defineProperty(window, `${name}_release`, { value: release });
}
