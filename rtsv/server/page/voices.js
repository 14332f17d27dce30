// The list of enrolled speakers, and the actions on them.

import { sendRequest, serializeCalls } from "./api.js";
import { showDialog } from "./dialog.js";
import { $, createRow, replaceRows } from "./dom.js";
import { openEnrolment } from "./enrol.js";
import { stopListening, updateListenButton } from "./listen.js";
import { formatNewNameWarning, formatSimilarNamesWarning, getEnrolledNames, setEnrolledNames } from "./names.js";
import { clearObsoleteNotices, showNotice, withErrorNotice } from "./notices.js";

const INVALID_VOICEPRINT_MESSAGE = "This is not a voiceprint that this server can read. Choose a file that Export saved.";
const DOWNLOAD_URL_LIFETIME_MS = 60000;

// A failure is ignored, because the change itself succeeded and the event subscription reports a lost connection.
const refreshVoices = () => showVoices().catch(() => {});

async function exportVoiceprint(name) {
  const href = URL.createObjectURL(await sendRequest("GET", "speakers/export", { name }, { bodyType: "blob" }));
  Object.assign(document.createElement("a"), { href, download: `${name}.voiceprint` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
  showNotice("action", "A voiceprint is biometric data: keep the file private.");
}

function showImportDialog(file) {
  showDialog({
    title: `Import ${file.name}`, field: "Name", value: file.name.replace(/\.voiceprint$/, ""), submitLabel: "Import",
    retryLabels: { name_taken: "Replace their voiceprint" },
    messages: {
      name_taken: "That name is already enrolled. Choose another name, or replace their voiceprint for good.",
      invalid_input: INVALID_VOICEPRINT_MESSAGE,
    },
    formatWarning: formatNewNameWarning,
    onSubmit: (name, { override }) => sendRequest("POST", "speakers/import", { name, replace: override }, { body: file }).then(refreshVoices),
  });
}

function startEnrolment(name) {
  stopListening();
  openEnrolment(name, async ({ name: enrolledName, warning, left_out: leftOut = [] }) => {
    await refreshVoices();
    const names = getEnrolledNames();
    showNotice("duplicate", warning, () => !new Set(names).isSubsetOf(new Set(getEnrolledNames())));
    showNotice("action", leftOut.length ? `Left out, with too little speech: ${leftOut.join(", ")}. The rest was used.` : "",
      () => !getEnrolledNames().includes(enrolledName));
  });
}

function createVoiceRow({ name, speech_seconds, enrol_again, undo_count }) {
  const detail = `${Math.round(speech_seconds)} s of speech${enrol_again ? "; would gain from enrolling again" : ""}`;
  return createRow("voice", name, name, detail, {
    add: () => startEnrolment(name),
    undo: undo_count > 0 && (() => showDialog({
      title: `Undo the latest addition to ${name}?`, text: "Their voiceprint goes back to what it was before it.", submitLabel: "Undo",
      onSubmit: () => sendRequest("POST", "speakers/undo", { name }).then(refreshVoices),
    })),
    export: withErrorNotice(() => exportVoiceprint(name)),
    rename: () => showDialog({
      title: `Rename ${name}`, field: "New name", value: name, submitLabel: "Rename",
      messages: { name_taken: "That name is already enrolled. Choose another name." },
      formatWarning: (newName) => formatNewNameWarning(newName, name),
      onSubmit: async (newName) => {
        if (newName !== name) await sendRequest("POST", "speakers/rename", { name, to: newName }).then(refreshVoices);
        return { key: newName };
      },
    }),
    remove: () => showDialog({
      title: `Remove ${name}?`, text: "Their voiceprint is deleted for good.", submitLabel: "Remove",
      onSubmit: () => sendRequest("DELETE", "speakers", { name }).then(refreshVoices),
    }),
  });
}

export const showVoices = serializeCalls(async () => {
  const { speakers, faults } = await sendRequest("GET", "speakers");
  setEnrolledNames(speakers.map(({ name }) => name));
  replaceRows($("voices"), speakers.map(createVoiceRow));
  $("no-voices").hidden = speakers.length > 0;
  updateListenButton();
  clearObsoleteNotices();
  showNotice("similar-names", formatSimilarNamesWarning());
  showNotice("faults", faults.length ? `Voiceprints that cannot be read: ${faults.length}. Run “rtsv speakers” on the server to see which.` : "");
});

$("new-voice").onclick = () => startEnrolment(null);
$("import-voice").onclick = () => $("voiceprint-file").click();
$("voiceprint-file").onchange = ({ target }) => {
  const [file] = target.files;
  target.value = "";
  if (file) showImportDialog(file);
};
