// Replaces each textarea that has `data-language` with a code editor. The textarea stays in its form, hidden, and keeps
// the editor's text.

import { createEditor, defaultKeymap, editHistory, editorCommands } from "./prism-code-editor/editor.min.js?5.4.0";

// Tab moves the focus as in any other field, so that the editor is no trap for a keyboard.
const keymap = Object.fromEntries(Object.entries(defaultKeymap).filter(([keys]) => !keys.includes("Tab")));

/**
 * Marks the line that the server's message names, and puts the cursor there.
 * @param {import("./prism-code-editor/editor.min.js?5.4.0").Editor} editor
 */
function showFault(editor) {
  const number = Number(/\bline (\d+)/i.exec(document.getElementById("fault")?.textContent ?? "")?.[1]);
  const line = editor.lines[number];
  editor.textarea.focus();
  if (!line) return;
  const start = editor.value.split("\n", number - 1).reduce((offset, text) => offset + text.length + 1, 0);
  editor.textarea.setSelectionRange(start, start);
  // The editor rewrites the classes of a line when the cursor enters it, so the mark is an attribute.
  line.toggleAttribute("data-fault", true);
  editor.textarea.addEventListener("input", () => line.toggleAttribute("data-fault", false), { once: true });
}

/** @param {HTMLTextAreaElement} field */
function replace(field) {
  const holder = document.createElement("div");
  field.after(holder);
  const options = {
    language: field.dataset.language ?? "",
    value: field.value,
    onUpdate: (/** @type {string} */ text) => {
      field.value = text;
    },
  };
  const editor = createEditor(holder, options, editorCommands(keymap, []), editHistory());
  for (const name of ["id", "required", "aria-describedby", "aria-invalid"]) {
    const value = field.getAttribute(name);
    field.removeAttribute(name);
    if (value !== null) editor.textarea.setAttribute(name, value);
  }
  field.hidden = true;
  if (editor.textarea.hasAttribute("aria-invalid")) showFault(editor);
}

for (const field of document.querySelectorAll("textarea")) {
  if (field.dataset.language) replace(field);
}
