// Error codes, and the message that the page shows for each. The server's own messages address API clients.

export class CodedError extends Error {
  constructor({ code, error = code, details = {} }) {
    super(error);
    this.code = code;
    this.details = details;
  }
}

const formatSpan = ({ source, start_seconds, end_seconds }) =>
  `${Math.round(start_seconds)}–${Math.round(end_seconds)} s${source ? ` of ${source}` : ""}`;

// A value is a string, or a function of the error's `details`.
const MESSAGES = {
  network_error: "The server does not answer. Check that rtsv is running, then try again.",
  unauthorized: "The server needs its token. Press Enter token at the top of the page.",
  session_expired: "You are no longer signed in. Reload the page.",
  forbidden: "The server refuses this address. Open the address that it printed when it started.",
  other_user: "This server belongs to another user of this computer. Ask them to start it with RTSV_TOKEN.",
  request_timeout: "The audio reached the server too slowly. Check the connection, then try again.",
  content_too_large: "That is more than the server takes at once. Choose fewer or smaller files.",
  service_unavailable: "The server is busy. Try again in a moment.",
  internal_error: "The server failed. Its log names the cause.",

  invalid_name: "Type a name of 1 to 200 characters.",
  name_taken: "That name is already enrolled. Choose another name, or press Add speech beside theirs.",
  unknown_speaker: "That person has been renamed or removed. Choose them from the list again.",
  no_speakers: "No one is enrolled yet. Press Enrol someone.",
  nothing_to_undo: "There is nothing left to undo.",
  unknown_command: "That command is no longer kept. Choose a more recent one.",
  already_assigned: "That command is already assigned. Undo that first.",
  voiceprint_changed: "Speech has been added to that voice since. Undo the later additions first.",

  unreadable_audio: "This is not a recording that can be read. Choose a sound file, such as WAV, MP3 or M4A.",
  channel_conflict: "The left and right channels cannot be mixed. Choose a mono recording of the speaker alone.",
  too_little_speech: "There is too little speech. Check that the microphone is on, and talk for 20 seconds.",
  not_speech: "This does not sound like one person speaking. Record only the speaker, in a quiet place.",
  clipped: "The speech is too loud, and distorted. Turn the input level down, or move back.",
  noisy: "There is too much noise. Move somewhere quieter, or closer to the microphone.",
  multiple_speakers: ({ spans }) => `This sounds like two people, at ${spans.map(formatSpan).join(" and at ")}. Record only the speaker.`,
  speaker_mismatch: "This sounds like someone else. Check the name, or add a longer recording.",

  insecure_context: "A browser gives the microphone only to pages on HTTPS or localhost. Open the page there, or enrol from files.",
  microphone_denied: "The browser blocks the microphone. Allow it beside the address bar, then try again.",
  microphone_missing: "There is no microphone. Connect one, then try again.",
  microphone_unavailable: "The microphone could not be opened. Close other programs that use it, then try again.",
  microphone_stopped: "The microphone has stopped. Check that it is plugged in and not muted, then try again.",
  audio_suspended: "The browser has paused the microphone. Keep this tab open, allow it to play sound, then try again.",
};

// `overrides` has the shape of `MESSAGES`, for a dialog in which the remedy differs.
export function formatError({ code, message, details = {} }, overrides = {}) {
  const entry = overrides[code] ?? MESSAGES[code];
  if (!entry) return message;
  const text = typeof entry === "function" ? entry(details) : entry;
  return details.source ? `${details.source}: ${text}` : text;
}
