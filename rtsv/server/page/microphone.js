// Streaming the microphone to one of the server's WebSocket routes.

import { openWebSocket } from "./api.js";
import { CodedError } from "./errors.js";

const RANGE_DB = 60;
const MAX_BUFFERED_BYTES = 2 ** 21;
// The watchdog counts intervals, not elapsed time, so that a blocked main thread is not taken for a stall.
const WATCHDOG_INTERVAL_MS = 500, MAX_STALLED_INTERVALS = 6;
// Browser audio processing alters the voice, and differs between browsers.
const UNPROCESSED_AUDIO = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const CODES_BY_EXCEPTION = { NotAllowedError: "microphone_denied", NotFoundError: "microphone_missing" };

async function openMicrophone() {
  if (!navigator.mediaDevices) throw new CodedError({ code: "insecure_context" });
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED_AUDIO });
  } catch (error) {
    throw new CodedError({ code: CODES_BY_EXCEPTION[error.name] ?? "microphone_unavailable" });
  }
}

// Stream until the server closes the socket, and return its last event. `endSignal` ends the audio and requests that event.
// Throw `CodedError` if the server or the microphone fails, or the reason of `abortSignal`.
export async function streamMicrophone(path, query, { meter, onEvent, onOpen = () => {}, endSignal, abortSignal }) {
  const context = new AudioContext();
  let mediaStream = null, socket = null, watchdog = null, lastEvent = null, stalledIntervals = 0, isCapturing = true;

  function releaseMicrophone() {
    isCapturing = false;
    clearInterval(watchdog);
    for (const track of mediaStream?.getTracks() ?? []) track.stop();
    if (context.state !== "closed") context.close().catch(() => {}); // rejects if it is closing already
    meter.value = 0;
  }

  try {
    mediaStream = await openMicrophone();
    await context.audioWorklet.addModule("page/capture.js").catch(() => {
      throw new CodedError({ code: "network_error" });
    });
    AbortSignal.any([abortSignal, endSignal]).throwIfAborted();
    const [track] = mediaStream.getAudioTracks(), { promise, resolve, reject } = Promise.withResolvers();
    const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 });
    socket = openWebSocket(path, { ...query, rate: context.sampleRate, format: "f32le" }, (event) => onEvent(lastEvent = event));

    socket.onopen = () => {
      if (!isCapturing) return;
      context.createMediaStreamSource(mediaStream).connect(capture);
      watchdog = setInterval(() => {
        const isSuspended = context.state !== "running";
        if (isSuspended) context.resume().catch(() => {}); // the timeout below reports a failure
        if (track.readyState === "ended" || ++stalledIntervals > MAX_STALLED_INTERVALS) {
          reject(new CodedError({ code: isSuspended && track.readyState === "live" ? "audio_suspended" : "microphone_stopped" }));
        }
      }, WATCHDOG_INTERVAL_MS);
      onOpen();
    };
    socket.onclose = ({ code }) => {
      if (lastEvent?.event === "error") reject(new CodedError(lastEvent));
      else if (code === 1000) resolve(lastEvent);
      else reject(new CodedError({ code: "network_error" }));
    };
    capture.port.onmessage = ({ data }) => {
      if (!isCapturing) return;
      if (!track.muted) stalledIntervals = 0; // a muted track still delivers blocks, of zeros
      const power = data.reduce((sum, sample) => sum + sample * sample, 1e-12) / data.length;
      meter.value = 1 + (10 * Math.log10(power)) / RANGE_DB;
      if (socket.bufferedAmount > MAX_BUFFERED_BYTES) reject(new CodedError({ code: "request_timeout" }));
      else if (socket.readyState === WebSocket.OPEN) socket.send(data);
    };
    abortSignal.onabort = () => reject(abortSignal.reason);
    endSignal.onabort = () => {
      releaseMicrophone();
      if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ event: "end" }));
      else if (socket.readyState === WebSocket.CONNECTING) reject(endSignal.reason);
    };
    return await promise;
  } finally {
    releaseMicrophone();
    socket?.close();
  }
}
