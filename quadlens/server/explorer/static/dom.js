// Building elements. Strings only ever become text nodes, so metadata cannot turn into markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Shows a message in an element, or hides the element when there is none. */
export function say(target, message) {
  target.textContent = message ?? "";
  target.hidden = !message;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Replaces an element's children. If one had the focus, its successor of the same name gets it. */
export function refill(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  parent.replaceChildren(...children);
  if (focused === false) return;
  const buttons = [...parent.querySelectorAll("button")];
  (buttons.find((button) => button.name === focused) ?? buttons[0])?.focus({ preventScroll: true });
}
