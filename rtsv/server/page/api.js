// The client of the server's API. The token, if any, is kept in this tab's session storage.

import { CodedError } from "./errors.js";

// For a response that is not from rtsv, such as a reverse proxy's error page.
const CODES_BY_STATUS = { 401: "session_expired", 403: "forbidden", 408: "request_timeout", 413: "content_too_large" };

// A token is ASCII, so typographic quotes around it come from the document that it was copied from.
export const setToken = (token) => sessionStorage.setItem("rtsv-token", token.replace(/^[\s‘’“”„«»]+|[\s‘’“”„«»]+$/g, ""));
const getToken = () => sessionStorage.getItem("rtsv-token");

// Move the token from the fragment `#token=...` to session storage. Return whether there was one.
export function consumeFragmentToken() {
  if (!location.hash.startsWith("#token=")) return false;
  // Form decoding accepts a stray "%", but would turn the "+" of a base64 token into a space.
  setToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"));
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

function buildUrl(path, query) {
  const url = new URL(path, document.baseURI);
  for (const [key, values] of Object.entries(query)) {
    for (const value of [values].flat()) url.searchParams.append(key, value);
  }
  return url;
}

function buildHeaders() {
  if (!getToken()) return {};
  // `fetch` would throw on such a header value, which is indistinguishable from a network error.
  if (/[^ -~]/.test(getToken())) throw new CodedError({ code: "unauthorized" });
  return { Authorization: `Bearer ${getToken()}` };
}

// Return the response body, read by the `Response` method `bodyType`. Throw `CodedError`, or the reason of `signal`.
export async function sendRequest(method, path, query = {}, { body, signal, bodyType = "json" } = {}) {
  const throwNetworkError = () => {
    signal?.throwIfAborted();
    throw new CodedError({ code: "network_error" });
  };
  const response = await fetch(buildUrl(path, query), { method, headers: buildHeaders(), body, signal }).catch(throwNetworkError);
  if (response.ok) return response[bodyType]().catch(throwNetworkError);
  throw new CodedError(await response.json().catch(() => ({ code: CODES_BY_STATUS[response.status] ?? "network_error" })));
}

export function openWebSocket(path, query, onEvent) {
  const url = buildUrl(path, getToken() ? { ...query, token: getToken() } : query);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  socket.onmessage = ({ data }) => onEvent(JSON.parse(data));
  return socket;
}

// Return a function that calls `action` after its earlier calls have settled, so that no response overwrites a newer one.
export function serializeCalls(action) {
  let lastCall = Promise.resolve();
  return () => (lastCall = lastCall.then(action, action));
}
