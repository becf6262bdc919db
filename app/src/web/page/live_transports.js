// The ways to receive live video. Each runs until its connection ends or `signal` is aborted.

import { buildUrl, openResponse, sleep } from "./api.js";

/** @typedef {{ camera: string, video: HTMLVideoElement, canvas: HTMLCanvasElement, signal: AbortSignal, onFrame: () => void }} Connection */

/** The delay behind the newest frame that playback aims for. This far beyond it, it speeds up. */
const TARGET_DELAY_SECONDS = 0.15;
/** Bounds what is added to the target for a decoder that holds frames back, as for B-frames. */
const MAX_DECODER_DELAY_SECONDS = 0.5;
/** It grows by at most this with each stall, so that a single one adds no lasting delay. */
const DECODER_DELAY_STEP_SECONDS = 0.05;
/** The factor by which it shrinks with each chunk. */
const DECODER_DELAY_DECAY = 0.998;
/** It jumps when it is further behind than this. */
const MAX_DELAY_SECONDS = 1;
const MAX_BUFFER_SECONDS = 60;
const SNAPSHOT_INTERVAL_MS = 1000;

/** The browser cannot play the stream, so another transport is needed. */
export class UnsupportedVideoError extends Error {}

/** Plays the encoded video through Media Source Extensions. @param {Connection} connection */
export async function playMp4({ camera, video, signal, onFrame }) {
  const MediaSourceClass = globalThis.ManagedMediaSource ?? globalThis.MediaSource;
  if (!MediaSourceClass) throw new UnsupportedVideoError();
  const response = await openResponse(buildUrl("/stream.mp4", { camera }), { signal });
  const type = response.headers.get("Content-Type") ?? "";
  if (!MediaSourceClass.isTypeSupported(type)) throw new UnsupportedVideoError();

  const source = new MediaSourceClass();
  // A ManagedMediaSource does not open otherwise.
  video.disableRemotePlayback = true;
  video.src = URL.createObjectURL(source);
  video.ontimeupdate = () => video.readyState >= video.HAVE_CURRENT_DATA && onFrame();
  let [isAutoplayBlocked, decoderDelay] = [false, 0];
  // What is buffered when playback stalls is what the decoder needs ahead of the current frame.
  video.onwaiting = () => {
    const { buffered, currentTime, seeking } = video;
    if (seeking || !buffered.length) return;
    const bufferedSeconds = buffered.end(buffered.length - 1) - currentTime;
    decoderDelay = Math.min(
      bufferedSeconds,
      decoderDelay + DECODER_DELAY_STEP_SECONDS,
      MAX_DECODER_DELAY_SECONDS,
    );
  };
  const play = () =>
    video.play().catch((error) => {
      isAutoplayBlocked ||= error.name === "NotAllowedError";
    });
  play();
  try {
    await waitForEvent(source, "sourceopen", signal);
    const buffer = source.addSourceBuffer(type);
    for await (const chunk of readChunks(response)) {
      if (video.error || isAutoplayBlocked) throw new UnsupportedVideoError();
      buffer.appendBuffer(chunk);
      await waitForEvent(buffer, "updateend", signal);
      const { buffered } = video;
      if (!buffered.length) continue;
      if (video.paused) play();
      decoderDelay *= DECODER_DELAY_DECAY;
      followLiveEdge(video, Math.max(TARGET_DELAY_SECONDS, decoderDelay + TARGET_DELAY_SECONDS / 2));
      if (video.currentTime - buffered.start(0) > MAX_BUFFER_SECONDS) {
        buffer.remove(0, video.currentTime - MAX_BUFFER_SECONDS / 2);
        await waitForEvent(buffer, "updateend", signal);
      }
    }
  } finally {
    URL.revokeObjectURL(video.src);
  }
}

/** Splits the MJPEG stream itself, since an `img` does not report that its stream ended. @param {Connection} connection */
export async function playMjpeg(connection) {
  const { camera, signal } = connection;
  const headers = { Accept: "application/octet-stream" };
  const response = await openResponse(buildUrl("/stream.mjpg", { camera }), { signal, headers });
  // One character for each byte.
  const decoder = new TextDecoder("latin1");
  let pending = new Uint8Array();
  for await (const chunk of readChunks(response)) {
    const previous = pending;
    pending = new Uint8Array(previous.length + chunk.length);
    pending.set(previous);
    pending.set(chunk, previous.length);
    let newestJpeg;
    for (;;) {
      const header = /^.*?Content-Length: (\d+)\r\n\r\n/s.exec(decoder.decode(pending.subarray(0, 128)));
      const end = header ? header[0].length + Number(header[1]) : Infinity;
      if (!header || end > pending.length) break;
      newestJpeg = pending.subarray(header[0].length, end);
      pending = pending.subarray(end);
    }
    if (newestJpeg) await drawJpeg(connection, new Blob([newestJpeg]));
  }
}

/** Holds no connection open. @param {Connection} connection */
export async function pollSnapshots(connection) {
  const { camera, signal } = connection;
  while (!signal.aborted) {
    const response = await openResponse(buildUrl("/snapshot.jpg", { camera }), { signal });
    await drawJpeg(connection, await response.blob());
    await sleep(SNAPSHOT_INTERVAL_MS);
  }
}

/** Follows the end of the newest buffered range. @type {(video: HTMLVideoElement, targetDelay: number) => void} */
function followLiveEdge(video, targetDelay) {
  const { buffered } = video;
  const [start, end] = [buffered.start(buffered.length - 1), buffered.end(buffered.length - 1)];
  const delay = end - video.currentTime;
  if (video.seeking) return;
  // A later gap needs no jump: B-frames leave one before each frame that they refer to, and then fill it.
  if (delay > MAX_DELAY_SECONDS || video.currentTime < buffered.start(0)) {
    video.currentTime = Math.max(start, end - targetDelay);
  } else if (delay > targetDelay + TARGET_DELAY_SECONDS) {
    video.playbackRate = 1.25;
  } else if (delay < targetDelay) {
    video.playbackRate = 1;
  }
}

/** @type {(connection: Connection, jpeg: Blob) => Promise<void>} */
async function drawJpeg({ canvas, onFrame }, jpeg) {
  const bitmap = await createImageBitmap(jpeg);
  if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  }
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  bitmap.close();
  onFrame();
}

/** Safari cannot iterate over a stream directly. @param {Response} response */
async function* readChunks(response) {
  const reader = response.body?.getReader();
  for (let result = await reader?.read(); result?.value; result = await reader?.read()) yield result.value;
}

/** @type {(target: EventTarget, type: string, signal: AbortSignal) => Promise<void>} */
function waitForEvent(target, type, signal) {
  return new Promise((resolve, reject) => {
    if (signal.aborted) return reject(signal.reason);
    const onAbort = () => reject(signal.reason);
    signal.addEventListener("abort", onAbort);
    target.addEventListener(type, () => resolve(signal.removeEventListener("abort", onAbort)), {
      once: true,
    });
  });
}
