// Questions and notices.

/** @import { Content } from "./types.d.ts" */
import { explanation } from "./api.js";
import { h, part } from "./dom.js";
import { button } from "./parts.js";

const TOAST_MS = { done: 5000, failed: 12_000 };

/** @param {string} text @param {keyof typeof TOAST_MS} tone */
export function toast(text, tone) {
  const notice = h("p", { class: `toast ${tone}` }, text);
  part("toasts").append(notice);
  setTimeout(() => notice.remove(), TOAST_MS[tone]);
}

/**
 * Opens a dialog, which stays open with the error if its action fails. Focus starts on the first field or on Cancel.
 * @param {string} title
 * @param {Content} content
 * @param {{ label: string, style: string, run: (field: (name: string) => string) => Promise<unknown> }} [action]
 */
export function openDialog(title, content, action) {
  const problem = h("p", { class: "problem", role: "alert" });
  const submit = action && h("button", { class: `button ${action.style}` }, action.label);
  let running = false;
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (running) return;
    running = true;
    form.ariaBusy = "true";
    const fields = new FormData(form);
    try {
      await action?.run((name) => String(fields.get(name) ?? "").trim());
      dialog.close();
    } catch (error) {
      if (dialog.open) problem.textContent = explanation(error);
      else toast(explanation(error), "failed");
    }
    running = false;
    form.ariaBusy = null;
  }
  const form = h("form", { onsubmit }, h("h2", {}, title), content, problem,
    h("div", { class: "actions" }, button(action ? "Cancel" : "Close", () => dialog.close()), submit));
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} label @param {Content} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));
