// Conveniences for every page. Each page works without them.
//
// The listeners are on the document, so that they also serve the parts that htmx replaces.

/**
 * Calls `handle` for each event of this type that comes from inside an element that matches `selector`.
 * @param {string} type
 * @param {string} selector
 * @param {(element: HTMLElement, event: Event) => void} handle
 */
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target instanceof Element ? event.target.closest(selector) : null;
    if (element instanceof HTMLElement) handle(element, event);
  });
}

/** @param {string} text */
async function copy(text) {
  if (window.isSecureContext) return navigator.clipboard.writeText(text);
  // A page that is served over plain HTTP has no clipboard object.
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}

on("click", ".copy", async (button) => {
  const source = button.previousElementSibling;
  await copy(source?.getAttribute("data-copy") ?? source?.textContent ?? "");
  button.classList.add("copied");
  button.ariaLabel = "Copied";
  setTimeout(() => {
    button.classList.remove("copied");
    button.ariaLabel = "Copy";
  }, 1500);
});

on("pointerover", "time[datetime]", (time) => {
  time.title = new Date(time.getAttribute("datetime") ?? "").toLocaleString([], { dateStyle: "full", timeStyle: "long" });
});

on("click", "[data-expand]", (button) => {
  for (const change of document.querySelectorAll("details.change")) change.toggleAttribute("open", button.dataset.expand === "true");
});

on("change", ".select-page", (all) => {
  if (!(all instanceof HTMLInputElement)) return;
  for (const box of all.form?.querySelectorAll("input") ?? []) {
    if (box.name === "workspace") box.checked = all.checked;
  }
});

on("change", "[name=workspace][type=checkbox]", (box) => {
  if (!(box instanceof HTMLInputElement) || box.checked) return;
  for (const all of box.form?.querySelectorAll("input") ?? []) {
    if (all.matches(".select-page, [name=all]")) all.checked = false;
  }
});

// The confirmation sends what the preview shows, so it is closed once the fields say something else.
on("input", "#bulk-fields", (fields) => {
  const confirmation = document.getElementById("bulk-confirm");
  confirmation?.querySelector("button")?.toggleAttribute("disabled", true);
  confirmation?.querySelector("[role=status]")?.replaceChildren("Update the preview first.");
  fields.querySelector("button")?.classList.add("primary");
});

on("click", "a[href*='example=']", (_, event) => {
  const isEdited = [...document.querySelectorAll("textarea")].some((it) => it.name && it.value !== it.defaultValue);
  if (isEdited && !window.confirm("Replace what you have typed with this example?")) event.preventDefault();
});

/** @param {Event} event */
function openSearch(event) {
  const palette = document.getElementById("palette");
  if (!(palette instanceof HTMLDialogElement)) return;
  event.preventDefault();
  if (!palette.open) palette.showModal();
  const field = palette.querySelector("[name=q]");
  if (field instanceof HTMLInputElement) field.select();
}

on("click", "[data-opens-search]", (_, event) => openSearch(event));

// A click on the backdrop has the dialog itself as its target.
on("click", "#palette", (palette, event) => {
  if (event.target === palette && palette instanceof HTMLDialogElement) palette.close();
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input:not([type=checkbox]), textarea, select");
  const hasModifier = event.ctrlKey || event.metaKey;
  if (hasModifier ? event.key === "k" : event.key === "/" && !isTyping) openSearch(event);
});

on("keydown", "#palette", (palette, event) => {
  if (!(event instanceof KeyboardEvent)) return;
  // A search field that has text would use the first Escape to clear itself.
  if (event.key === "Escape" && palette instanceof HTMLDialogElement) palette.close();
  if (!["ArrowDown", "ArrowUp"].includes(event.key)) return;
  event.preventDefault();
  const stops = [...palette.querySelectorAll("[name=q], a")].filter((stop) => stop instanceof HTMLElement);
  const current = stops.findIndex((stop) => stop.matches(":focus"));
  stops.at((current + (event.key === "ArrowDown" ? 1 : -1)) % stops.length)?.focus();
});
