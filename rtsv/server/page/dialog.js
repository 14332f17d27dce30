// The dialog for all prompts and confirmations. It stays open and shows the error until `onSubmit` succeeds.

import { $, saveFocus } from "./dom.js";
import { formatError } from "./errors.js";
import { clearActionNotices } from "./notices.js";

const dialog = $("dialog"), input = $("dialog-input");

// `choices` are [label, value] pairs, and `messages` are overrides for `formatError`.
// `retryLabels` maps an error code to the label of a second submission, which gets `override: true`.
// `onSubmit` may resolve to `{key}`, the list row to focus.
export function showDialog({
  title, text = "", field = null, value = "", type = "text", suggestNames = false, choices = [],
  submitLabel, retryLabels = {}, messages = {}, formatWarning = () => "", onSubmit,
}) {
  let override = false, isPending = false, focusOptions;
  const restoreFocus = saveFocus();
  const choiceRows = choices.map(([label, choice]) => {
    const checkbox = Object.assign(document.createElement("input"), { type: "checkbox", value: choice });
    const row = document.createElement("label");
    row.append(checkbox, label);
    return row;
  });
  const showError = (error) => {
    override = Boolean(retryLabels[error?.code]);
    $("dialog-submit").textContent = retryLabels[error?.code] ?? submitLabel;
    $("dialog-error").textContent = error ? formatError(error, messages) : "";
    $("dialog-warning").textContent = formatWarning(input.value.trim());
  };
  // A request that has been sent cannot be cancelled.
  const setPending = (value) => ($("dialog-cancel").disabled = isPending = value);

  $("dialog-title").textContent = title;
  $("dialog-text").textContent = text;
  $("dialog-field").textContent = field;
  $("dialog-label").hidden = !field;
  $("dialog-other-commands").hidden = !choiceRows.length;
  $("dialog-choices").replaceChildren(...choiceRows);
  Object.assign(input, { value, type, required: Boolean(field) });
  input.setAttribute("list", suggestNames ? "names" : "");
  $("dialog-form").oninput = () => showError(null);
  $("dialog-cancel").onclick = () => dialog.close();
  dialog.oncancel = (event) => isPending && event.preventDefault();
  dialog.onclose = () => dialog.open || restoreFocus(focusOptions);
  $("dialog-form").onsubmit = async (event) => {
    event.preventDefault();
    if (isPending) return;
    const selected = choiceRows.map((row) => row.control).filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value);
    setPending(true);
    try {
      focusOptions = await onSubmit(input.value.trim(), { selected, override });
      dialog.close();
    } catch (error) {
      showError(error);
    } finally {
      setPending(false);
    }
  };
  clearActionNotices();
  showError(null);
  setPending(false);
  if (!dialog.open) dialog.showModal();
  (field ? input : $("dialog-cancel")).focus();
  input.select();
}
