// The entry point: authentication, and the event subscription that keeps the lists current.

import { consumeFragmentToken, openWebSocket, setToken } from "./api.js";
import { showCommands } from "./commands.js";
import { showDialog } from "./dialog.js";
import { $ } from "./dom.js";
import { CodedError, formatError } from "./errors.js";
import { clearNotice } from "./notices.js";
import { showVoices } from "./voices.js";

const RECONNECT_DELAY_MS = 2000;
const STATUS_MESSAGES = {
  unauthorized: "This server needs its token.",
  network_error: "The server does not answer. Trying again.",
};
let socket = null, reconnectTimer = null;

const showLists = () => Promise.all([showVoices(), showCommands()]);

function showConnectionStatus(error) {
  const needsToken = error?.code === "unauthorized", text = error ? formatError(error, STATUS_MESSAGES) : "";
  if ($("connection-status").textContent !== text) $("connection-status").textContent = text;
  $("connection").classList.toggle("notice", Boolean(error));
  $("enter-token").hidden = !needsToken;
  document.querySelector("main").hidden = needsToken;
  clearNotice("connection");
}

function closeSubscription() {
  clearTimeout(reconnectTimer);
  if (socket) Object.assign(socket, { onclose: null, onmessage: null }).close();
}

async function subscribeToEvents() {
  await showLists();
  closeSubscription();
  showConnectionStatus(null);
  socket = openWebSocket("events", {}, ({ event }) => {
    // A rename or a removal also changes whom commands are assigned to.
    const show = { speakers: showLists, command: showCommands }[event];
    show?.().catch(handleDisconnect);
  });
  socket.onclose = () => handleDisconnect(new CodedError({ code: "network_error" }));
}

function connect() {
  subscribeToEvents().catch(handleDisconnect);
}

function showTokenDialog() {
  showDialog({
    title: "Token", text: "It is the RTSV_TOKEN that the server was started with.", field: "Token", type: "password", submitLabel: "Open",
    messages: { unauthorized: "That is not this server's token. Copy it again, with nothing around it." },
    onSubmit: (token) => (setToken(token), subscribeToEvents()),
  });
}

function handleDisconnect(error) {
  closeSubscription();
  showConnectionStatus(error);
  if (error.code === "unauthorized") showTokenDialog();
  else reconnectTimer = setTimeout(connect, RECONNECT_DELAY_MS);
}

$("enter-token").onclick = showTokenDialog;
// Opening a link that differs only in its fragment does not reload the page.
window.onhashchange = () => {
  if (!consumeFragmentToken()) return;
  $("dialog").close();
  connect();
};
consumeFragmentToken();
connect();
