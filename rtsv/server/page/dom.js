// List rendering and focus management. Speaker names are untrusted input, so they go only into `textContent` and attributes.

export const $ = (id) => document.getElementById(id);
export const cloneTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

// `actions` maps the class of each button to its click handler. A falsy handler removes the button.
export function createRow(templateId, key, name, detail, actions) {
  const row = cloneTemplate(templateId);
  row.dataset.key = key;
  row.querySelector(".name").textContent = name;
  row.querySelector(".detail").textContent = detail;
  for (const [action, handler] of Object.entries(actions)) {
    const button = row.querySelector(`.${action}`);
    if (!handler) button.remove();
    button.onclick = handler;
    button.dataset.action = action;
    button.setAttribute("aria-label", `${button.textContent}: ${name}`);
  }
  return row;
}

// Return a function that focuses `element` again or, if its row has been replaced, the nearest equivalent.
// Its `key` option is the row's new key, after a rename.
export function saveFocus(element = document.activeElement) {
  const row = element.closest("li[data-key]"), list = row?.parentElement;
  if (!list) return () => element.focus();
  const index = [...list.children].indexOf(row);
  return ({ key = row.dataset.key, preventScroll = false } = {}) => {
    const rows = [...list.children];
    const newRow = rows.find((candidate) => candidate.dataset.key === key) ?? rows[index] ?? rows.at(-1);
    const target = newRow?.querySelector(`.${element.dataset.action}`) ?? newRow?.querySelector("button") ?? newRow;
    (target ?? $(list.dataset.focusFallback)).focus({ preventScroll });
  };
}

export function replaceRows(list, rows) {
  const restoreFocus = list.contains(document.activeElement) ? saveFocus() : null;
  list.replaceChildren(...rows);
  restoreFocus?.({ preventScroll: true });
}
