// Creates elements. Strings become text nodes, so users' names are never parsed as HTML.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...Child} children
 */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  setChildren(element, ...children);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (element);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Child} children
 */
export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  setChildren(element, ...children);
  return element;
}

/** Omits the falsy children. @type {(element: Element, ...children: Child[]) => void} */
export function setChildren(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/** Leaves equal text alone, so that a screen reader does not repeat it. @type {(element: Element, text: string) => void} */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @type {(className: string, ...children: Child[]) => HTMLDivElement} */
export function createBox(className, ...children) {
  return createElement("div", { className }, ...children);
}

/** `name` identifies it in the page. @type {(name: string, text: string, onclick: () => unknown) => HTMLButtonElement} */
export function createButton(name, text, onclick) {
  return createElement("button", { type: "button", name, onclick }, text);
}

/** @type {(name: string, text: string, isPressed: boolean, onChange: (isPressed: boolean) => unknown) => HTMLButtonElement} */
export function createToggle(name, text, isPressed, onChange) {
  const button = createButton(name, text, () => {
    const isNowPressed = button.ariaPressed !== "true";
    button.ariaPressed = String(isNowPressed);
    onChange(isNowPressed);
  });
  button.ariaPressed = String(isPressed);
  return button;
}

/** A link that looks like a button, and is disabled without `href`. @type {(id: string, text: string, href?: string | false) => HTMLAnchorElement} */
export function createLink(id, text, href) {
  return createElement("a", { id, className: "button", ...(href ? { href } : {}) }, text);
}

/** @type {(text: string, control: HTMLElement) => HTMLLabelElement} */
export function createField(text, control) {
  return createElement("label", {}, createElement("span", {}, text), control);
}

/** @type {(element: Element, signal: AbortSignal, onResize: () => void) => void} */
export function observeSize(element, signal, onResize) {
  const observer = new ResizeObserver(onResize);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** @type {(value: number, min: number, max: number) => number} */
export function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}
