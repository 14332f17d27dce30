// The dialog that enrols a speaker, or adds a session to a voiceprint.

import { sendRequest } from "./api.js";
import { $, saveFocus } from "./dom.js";
import { CodedError, formatError } from "./errors.js";
import { streamMicrophone } from "./microphone.js";
import { formatNewNameWarning } from "./names.js";
import { clearActionNotices } from "./notices.js";

let abortController = null, endController = null, isAdding = false, onEnrolled = null;

function showProgress(seconds) {
  $("enrol-progress").value = seconds;
  $("enrol-speech").textContent = `Speech: ${Math.floor(seconds)} of ${$("enrol-progress").max} s`;
}

function resetControls() {
  abortController = endController = null;
  $("record").disabled = $("choose-files").disabled = $("enrol-cancel").disabled = false;
  $("enrol-name").readOnly = isAdding;
  $("record").textContent = "Record";
  showProgress(0);
}

async function runEnrolment(enrol) {
  const controller = abortController = new AbortController();
  $("enrol-error").textContent = "";
  $("choose-files").disabled = $("enrol-name").readOnly = true;
  try {
    const speaker = await enrol($("enrol-name").value.trim(), controller.signal);
    await onEnrolled(speaker);
    if (controller === abortController) $("enrol").close();
  } catch (error) {
    if (controller !== abortController) return; // the dialog was closed, and may be in use again
    resetControls();
    if (error.name !== "AbortError") $("enrol-error").textContent = formatError(error);
    $("record").focus();
  }
}

function endRecording() {
  $("enrol-cancel").disabled = true; // the server saves the voiceprint as soon as it gets the end message
  endController.abort();
}

async function enrolFromMicrophone(name, abortSignal) {
  $("record").textContent = "Finish now";
  endController = new AbortController();
  const onEvent = (event) => {
    if (event.event !== "progress" || abortSignal.aborted) return;
    showProgress(event.speech_seconds);
    if (event.speech_seconds >= $("enrol-progress").max) endRecording();
  };
  const lastEvent = await streamMicrophone("enrol", { name, add: isAdding }, { meter: $("enrol-level"), onEvent, abortSignal, endSignal: endController.signal });
  // Home Assistant's ingress closes the socket with code 1000 even if the server has stopped.
  if (lastEvent?.event !== "enrolled") throw new CodedError({ code: "network_error" });
  return lastEvent;
}

// The server stores nothing once `signal` has closed the connection.
function enrolFromFiles(name, signal) {
  const body = new FormData();
  for (const file of $("files").files) body.append("file", file);
  $("files").value = "";
  $("record").disabled = true;
  $("enrol-cancel").focus();
  $("enrol-speech").textContent = "Reading the files";
  $("enrol-progress").removeAttribute("value");
  return sendRequest("POST", isAdding ? "speakers/add" : "speakers", { name }, { body, signal });
}

$("enrol-form").onsubmit = (event) => {
  event.preventDefault();
  if (endController) endRecording();
  else runEnrolment(enrolFromMicrophone);
};
$("enrol-name").oninput = () => {
  $("enrol-error").textContent = "";
  $("enrol-warning").textContent = formatNewNameWarning($("enrol-name").value.trim());
};
$("choose-files").onclick = () => $("enrol-form").reportValidity() && $("files").click();
$("files").onchange = () => $("files").files.length && runEnrolment(enrolFromFiles);
$("enrol-cancel").onclick = () => $("enrol").close();
$("enrol").oncancel = (event) => event.target === $("enrol") && $("enrol-cancel").disabled && event.preventDefault();

// Add speech to `name`, or enrol a new speaker if it is null. `onSuccess` gets the server's summary of the speaker.
export async function openEnrolment(name, onSuccess) {
  const restoreFocus = saveFocus();
  [isAdding, onEnrolled] = [name !== null, onSuccess];
  clearActionNotices();
  resetControls();
  $("enrol-title").textContent = isAdding ? "Add speech" : "Enrol someone";
  $("enrol-name").value = name ?? "";
  $("enrol-error").textContent = $("enrol-warning").textContent = "";
  $("enrol").onclose = () => {
    abortController?.abort();
    abortController = null;
    restoreFocus();
  };
  $("enrol").showModal();
  // The passage is optional, and Record reports a server that does not answer.
  $("passage").textContent ||= await sendRequest("GET", "passage.txt", {}, { bodyType: "text" }).catch(() => "");
}
