// Maps the URL's fragment, `#/VIEW?PARAMETERS`, to a view.

import { buildUrl, describeError } from "./api.js";
import { createBox, createButton, createElement } from "./dom.js";
import { clearMessage } from "./messages.js";
import { waitForStatus } from "./status.js";

/** @type {(view: string, parameters?: Query) => string} */
export function buildRoute(view, parameters = {}) {
  return buildUrl(`#/${view}`, parameters);
}

export function parseRoute() {
  const url = new URL(location.hash.replace(/^#\/*/, "/"), location.origin);
  return { view: url.pathname.slice(1), parameters: Object.fromEntries(url.searchParams) };
}

/** Saves a view's state in the URL, without a new history entry. @param {Query} changes */
export function updateParameters(changes) {
  const { view, parameters } = parseRoute();
  history.replaceState(history.state, "", buildRoute(view || "live", { ...parameters, ...changes }));
}

/** Shows the current view with other parameters, in a new history entry. @param {Query} changes */
export function navigate(changes) {
  const { view, parameters } = parseRoute();
  location.hash = buildRoute(view || "live", { ...parameters, ...changes });
}

/** Shows the view of the URL now, and whenever that changes. @type {(root: HTMLElement, views: Record<string, (context: ViewContext) => unknown>) => void} */
export function startRouter(root, views) {
  let controller = new AbortController();
  async function showView() {
    const { view, parameters } = parseRoute();
    const focusedName = root.querySelector(":focus")?.getAttribute("name");
    controller.abort();
    controller = new AbortController();
    const { signal } = controller;
    // A view that is left while it loads then writes to a detached element.
    const container = createElement("section", { tabIndex: -1 });
    root.replaceChildren(container);
    clearMessage();
    scrollTo(0, 0);
    try {
      const status = await waitForStatus();
      if (signal.aborted) return;
      await views[Object.hasOwn(views, view) ? view : "live"]({
        root: container,
        parameters,
        signal,
        status,
      });
      // A filter or picker keeps the keyboard focus across the change that it caused.
      const control = focusedName && container.querySelector(`[name="${focusedName}"]`);
      if (control instanceof HTMLElement) control.focus({ preventScroll: true });
    } catch (error) {
      const message = createElement(
        "p",
        { role: "alert" },
        `Cannot show this page: ${describeError(error)}.`,
      );
      container.replaceChildren(
        createBox("placeholder", message, createButton("retry", "Try again", showView)),
      );
    }
  }
  history.scrollRestoration = "manual";
  addEventListener("hashchange", showView);
  showView();
}
