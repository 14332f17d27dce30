// The list of recent commands, and assigning them to a speaker.

import { sendRequest, serializeCalls } from "./api.js";
import { showDialog } from "./dialog.js";
import { $, createRow, replaceRows } from "./dom.js";
import { formatVerdict } from "./listen.js";
import { formatNewNameWarning } from "./names.js";
import { withErrorNotice } from "./notices.js";

let commands = [];

const formatCommand = (command) => `${new Date(1000 * command.time).toLocaleTimeString()} (${command.speech_seconds.toFixed(1)} s)`;
const isAssignable = (command) => command.assignable && !command.assigned && command.verdict !== "accept";
// A failure is ignored, because the change itself succeeded and the event subscription reports a lost connection.
const refreshCommands = () => showCommands().catch(() => {});

// The name starts empty: the candidate of a rejected command is merely the nearest member, also for a guest.
function showAssignDialog(command) {
  const assignable = commands.filter(isAssignable);
  const formatSource = ({ source }) => formatCommand(assignable.find(({ id }) => source === `command ${id}`));
  showDialog({
    title: "Who said this?",
    text: `The command at ${formatCommand(command)} is added to their voiceprint. A new name needs five seconds of speech in all.`,
    field: "Name", suggestNames: true, submitLabel: "Assign",
    choices: assignable.filter((other) => other !== command).map((other) => [formatCommand(other), other.id]),
    retryLabels: { speaker_mismatch: "It is them: assign anyway", multiple_speakers: "It is one person: assign anyway" },
    messages: {
      speaker_mismatch: "This sounds like someone else. Check the name.",
      too_little_speech: "That is too little speech for a new name. Tick more of their commands, or press Enrol someone.",
      multiple_speakers: ({ spans }) => `This sounds like two people, at ${spans.map(formatSource).join(" and at ")}. Tick only one person's commands.`,
    },
    formatWarning: formatNewNameWarning,
    onSubmit: (name, { selected, override }) =>
      sendRequest("POST", "commands/assign", { id: [command.id, ...selected], name, force: override }).then(refreshCommands),
  });
}

function createCommandRow(command) {
  const [name, detail] = command.assigned ? [command.assigned, "assigned"] : formatVerdict(command);
  const row = createRow("command", command.id, name, `${formatCommand(command)}; ${detail}`, {
    assign: isAssignable(command) && (() => showAssignDialog(command)),
    undo: command.assigned && withErrorNotice(() => sendRequest("POST", "commands/undo", { id: command.id }).finally(refreshCommands)),
  });
  row.className = command.assigned ? "" : command.verdict;
  return row;
}

export const showCommands = serializeCalls(async () => {
  ({ commands } = await sendRequest("GET", "commands"));
  replaceRows($("commands"), commands.map(createCommandRow));
  $("no-commands").hidden = commands.length > 0;
});
