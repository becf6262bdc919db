// Error messages and confirmations.

import { describeError } from "./api.js";
import { createBox, createButton, createElement } from "./dom.js";

/** Shows `text` until it is dismissed or replaced, or the view changes. @param {string} text */
export function showMessage(text) {
  clearMessage();
  const content = createElement("p", { role: "alert" }, text);
  document.body.append(
    createElement("div", { id: "message" }, content, createButton("dismiss", "Dismiss", clearMessage)),
  );
}

export function clearMessage() {
  document.getElementById("message")?.remove();
}

/** Runs `task`, and shows its error after `failure`. Returns whether it succeeded. @type {(failure: string, task: () => Promise<unknown>) => Promise<boolean>} */
export async function reportFailure(failure, task) {
  try {
    await task();
    return true;
  } catch (error) {
    showMessage(`${failure}: ${describeError(error)}.`);
    return false;
  }
}

/** @type {(question: string, consequence: string) => Promise<boolean>} */
export function confirmDeletion(question, consequence) {
  const buttons = createBox(
    "row",
    createElement("button", { name: "cancel", autofocus: true }, "Cancel"),
    createElement("button", { name: "confirm", value: "confirm", className: "danger" }, "Delete"),
  );
  const content = [createElement("h2", {}, question), createElement("p", {}, consequence), buttons];
  const dialog = createElement(
    "dialog",
    { ariaLabel: question },
    createElement("form", { method: "dialog" }, ...content),
  );
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirm");
    };
  });
}
