// Polls the server's status while the page is visible.

import { sendRequest, sleep } from "./api.js";

const POLL_INTERVAL_MS = 1000;
const TIMEOUT_MS = 4000;

/** @type {Set<(status: Status | null) => void>} */
const listeners = new Set();
/** Undefined before the first reply. @type {Status | null | undefined} */
let latestStatus;
let requestCount = 0;

/** Calls `listener` now and after each poll, with null while offline. @type {(listener: (status: Status | null) => void, signal?: AbortSignal) => void} */
export function watchStatus(listener, signal) {
  if (signal?.aborted) return;
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
  if (latestStatus !== undefined) listener(latestStatus);
}

/** Resolves once the server is online. @returns {Promise<Status>} */
export function waitForStatus() {
  const controller = new AbortController();
  return new Promise((resolve) => {
    watchStatus((status) => {
      if (!status) return;
      controller.abort();
      resolve(status);
    }, controller.signal);
  });
}

/** Returns the camera called `name`, or else the first. @type {(status: Status, name?: string) => CameraStatus} */
export function selectCamera({ cameras }, name) {
  return cameras.find((camera) => camera.name === name) ?? cameras[0];
}

/** Requests the status, and passes it to the listeners unless a later request has begun. */
export async function refreshStatus() {
  const requestNumber = ++requestCount;
  /** @type {Promise<Status>} */
  const request = sendRequest("/api/status", { timeoutMs: TIMEOUT_MS });
  const status = await request.catch(() => null);
  if (requestNumber !== requestCount) return;
  latestStatus = status;
  for (const listener of [...listeners]) listener(status);
}

export async function pollStatus() {
  for (;;) {
    if (!document.hidden) await refreshStatus();
    await sleep(POLL_INTERVAL_MS);
  }
}
