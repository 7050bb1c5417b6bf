// Form controls and modal dialogs that show the errors of their asynchronous handlers.
import { createElement, createNote } from "dom";
import { capitalize } from "format";

/** Remove the white space, quotes and invisible characters that surround pasted text. */
export const cleanPastedText = (text) =>
  text.replace(/^[\s\p{Cf}\p{Quotation_Mark}`]+|[\s\p{Cf}\p{Quotation_Mark}`,]+$/gu, "");

/** Return the message of `error` as a sentence. */
export const formatError = (error) => capitalize(error.message).replace(/[^.]$/, "$&.");

/** Create a labeled control. It is a required `input` unless `attributes` or `tag` differ. */
export const createField = (label, attributes, tag = "input", ...children) =>
  createElement(
    "label.field",
    {},
    createElement("span", {}, label),
    createElement(tag, { required: true, ...attributes }, ...children),
  );

/** Create a labeled `select` from an object that maps values to texts. */
export const createSelectField = (label, attributes, options) =>
  createField(
    label,
    attributes,
    "select",
    Object.entries(options).map(([value, text]) => createElement("option", { value }, text)),
  );

/** The attributes that keep a phone's keyboard from altering a name or a code. */
export const VERBATIM_INPUT = { autocapitalize: "none", autocorrect: "off", spellcheck: "false" };

/** Create a button that does not submit a form. `className` may be empty. */
export const createButton = (text, onclick, className = "", attributes = {}) =>
  createElement(
    className ? `button.${className}` : "button",
    { type: "button", onclick, ...attributes },
    text,
  );

/**
 * Create a form that ignores submissions while `onSubmit` runs, and shows the error that it throws.
 * @param {(values: object, form: HTMLFormElement) => *} onSubmit Receives the values by name.
 * @param {...*} children
 */
export function createForm(onSubmit, ...children) {
  const errorMessage = createElement("p.error", { role: "alert" });
  const handleSubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    [form.ariaBusy, errorMessage.textContent] = ["true", ""];
    try {
      await onSubmit(Object.fromEntries(new FormData(form)), form);
    } catch (error) {
      errorMessage.textContent = formatError(error);
    } finally {
      form.ariaBusy = null;
    }
  };
  const form = createElement("form.form", { onsubmit: handleSubmit }, ...children, errorMessage);
  return form;
}

/** Open a modal dialog, which is removed when it closes or the view changes, and return it. */
export function openDialog(title, ...children) {
  const dialog = createElement(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    createElement(
      ".row",
      {},
      createElement("h2", {}, title),
      createButton("×", () => dialog.close(), "", { "aria-label": "Close" }),
    ),
    ...children,
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}

/** Ask for confirmation of an irreversible `action`. The dialog stays open if `action` throws. */
export function confirmAction(title, explanation, buttonText, action) {
  const dialog = openDialog(
    title,
    createForm(
      async () => {
        await action();
        dialog.close();
      },
      createNote(explanation),
      createElement("button.danger", {}, buttonText),
    ),
  );
}

/** Save `blob` through the browser's downloads. */
export function downloadBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
