// Requests to the server.

/** Above the server's timeout for its disk, so that its message is shown. */
const REQUEST_TIMEOUT_MS = 8000;

export class ApiError extends Error {
  /** `status` is 0 if there was no response. @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Omits the parameters that are null or undefined. @type {(path: string, query?: Query) => string} */
export function buildUrl(path, query = {}) {
  const entries = Object.entries(query).flatMap(([key, value]) =>
    value == null ? [] : [[key, String(value)]],
  );
  return entries.length ? `${path}?${new URLSearchParams(entries)}` : path;
}

/** Resolves once a successful response has begun. @type {(url: string, options: RequestInit) => Promise<Response>} */
export async function openResponse(url, options) {
  // With this header the server sends no challenge, for which the browser would show a prompt.
  const headers = { "X-Requested-With": "fetch", ...options.headers };
  // Absolute, since fetch rejects a URL that inherits a password from the address bar.
  const response = await fetch(location.origin + url, { ...options, headers }).catch(() => {
    throw new ApiError(0, "pisight does not respond");
  });
  if (response.ok) return response;
  if (response.status === 401 && url !== "/api/session") location.replace(`/login${location.hash}`);
  const reply = await response.json().catch(() => ({}));
  throw new ApiError(response.status, reply.error ?? `the server replied with status ${response.status}`);
}

/**
 * Returns the JSON reply, whose type the caller declares.
 * @type {<Reply>(url: string, options?: { method?: string, body?: object, timeoutMs?: number }) => Promise<Reply>}
 */
export async function sendRequest(url, { method = "GET", body, timeoutMs = REQUEST_TIMEOUT_MS } = {}) {
  const headers = { "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(timeoutMs);
  const response = await openResponse(url, { method, headers, body: JSON.stringify(body), signal });
  return JSON.parse((await response.text()) || "null");
}

/** @type {(milliseconds: number) => Promise<void>} */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** @type {(error: unknown) => string} */
export function describeError(error) {
  return error instanceof Error ? error.message : String(error);
}
