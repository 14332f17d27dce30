// Dismissible notices in the bar that stays at the top of the viewport.

import { $, cloneTemplate } from "./dom.js";
import { formatError } from "./errors.js";

const notices = new Map();

export function clearNotice(key) {
  notices.get(key)?.element.remove();
  notices.delete(key);
}

// Show `text` in place of the notice `key`, until `isObsolete` returns true. A dismissed text is not shown again.
export function showNotice(key, text, isObsolete = () => false) {
  if (notices.get(key)?.text === text) return;
  clearNotice(key);
  if (!text) return;
  const element = cloneTemplate("notice-row");
  element.querySelector("span").textContent = text;
  element.querySelector("button").onclick = () => {
    element.remove();
    document.querySelector("main").focus({ preventScroll: true });
  };
  $("notice").append(element);
  notices.set(key, { text, element, isObsolete });
}

export function clearObsoleteNotices() {
  for (const [key, { isObsolete }] of notices) if (isObsolete()) clearNotice(key);
}

export function clearActionNotices() {
  clearNotice("action");
  clearNotice("connection");
}

// Return an event handler that runs `action`, and shows its error until the next action or until its cause has gone.
export const withErrorNotice = (action) => async () => {
  clearActionNotices();
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    const key = ["network_error", "unauthorized"].includes(error.code) ? "connection" : "action";
    showNotice(key, formatError(error));
  }
};

// Keep a focused element from being scrolled to underneath the bar.
new ResizeObserver(() => {
  document.documentElement.style.scrollPaddingTop = `${$("status-bar").offsetHeight + 8}px`;
}).observe($("status-bar"));
