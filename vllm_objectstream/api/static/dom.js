// All text reaches the page as text nodes, so markup in it is only ever shown.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function say(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a screen reader repeats it
}

/** Show one child for each item. A child stays as long as its `key`, and so keeps the focus. */
export function list(parent, items, create, update = () => {}) {
  const keys = new Set(items.map((item) => item.key));
  for (const child of [...parent.children]) if (!keys.has(child.key)) child.remove();
  const held = new Map([...parent.children].map((child) => [child.key, child]));
  let next = parent.firstChild;
  for (const item of items) {
    const child = held.get(item.key) ?? Object.assign(create(item), { key: item.key });
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
    update(child, item);
  }
}

/** Ask for a line of text until `use` accepts it, or the user gives up. */
export function prompt(dialog, use) {
  const form = dialog.querySelector("form");
  const [alert, submit] = [form.querySelector("[role=alert]"), form.querySelector(".primary")];
  form.onreset = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await use(form.elements.text.value.trim());
      form.reset();
    } catch (error) {
      say(alert, error.message);
    }
    submit.disabled = false;
  };
  say(alert, "");
  dialog.showModal();
}

/** Wrap an event handler, so that its failure is shown. */
export const reporting = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  say($("problem"), "");
  try {
    await action(event);
  } catch (error) {
    if (error.name !== "AbortError") say($("problem"), error.message);
  }
};

export function removeButton(label, action) {
  const properties = { className: "remove", ariaLabel: label, title: label };
  return make("button", { ...properties, onclick: reporting(action) }, "×");
}

export function clock(seconds) {
  const whole = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const two = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}`;
}

export const sleep = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));
