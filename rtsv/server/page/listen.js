// The Listen button and the live verdict.

import { $ } from "./dom.js";
import { streamMicrophone } from "./microphone.js";
import { getEnrolledNames } from "./names.js";
import { withErrorNotice } from "./notices.js";

const IDLE_VERDICT_TEXT = [$("verdict-name").textContent, $("verdict-detail").textContent];
let abortController = null, endController = null;

// Return the headline and the detail text of `result`.
export function formatVerdict(result) {
  const candidateText = result.probability > 0.5 ? `perhaps ${result.candidate}, ${Math.floor(100 * result.probability)}%` : null;
  if (result.verdict === "accept") return [result.name, "accepted"];
  if (result.verdict === "reject") return ["Someone else", candidateText ?? "not an enrolled voice"];
  return ["Not sure", candidateText ?? result.reason];
}

function showVerdict(verdict, name, detail) {
  $("verdict").className = `verdict ${verdict}`;
  if ($("verdict-name").textContent !== name) $("verdict-name").textContent = name;
  if ($("verdict-detail").textContent !== detail) $("verdict-detail").textContent = detail;
}

export const stopListening = () => abortController?.abort();
export const updateListenButton = () => ($("listen").disabled = !getEnrolledNames().length && !abortController);

$("listen").onclick = withErrorNotice(async () => {
  if (endController) return endController.abort();
  [abortController, endController] = [new AbortController(), new AbortController()];
  $("listen").textContent = "Stop";
  try {
    await streamMicrophone("stream", { remember: true }, {
      meter: $("live-level"), abortSignal: abortController.signal, endSignal: endController.signal,
      onOpen: () => showVerdict("", "Listening", "Say something."),
      onEvent: (event) => ["verdict", "running"].includes(event.event) && showVerdict(event.verdict, ...formatVerdict(event)),
    });
  } finally {
    abortController = endController = null;
    $("listen").textContent = "Listen";
    showVerdict("", ...IDLE_VERDICT_TEXT);
    updateListenButton();
  }
});
