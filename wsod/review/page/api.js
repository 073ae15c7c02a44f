// HTTP client of `wsod review`. A request that fails for a temporary reason is retried until it succeeds.

const RETRY_DELAY_MS = 1000;
const CONFLICT_STATUS = 409;
const PERMANENT_ERROR_STATUSES = [400, 404, CONFLICT_STATUS];
const SERVER_STOPPED_MESSAGE = "wsod review has stopped. Start it again, and keep this page open.";

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** The server rejected a request, and would reject it again. */
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.isConflict = status === CONFLICT_STATUS;
  }
}

export class ApiClient {
  /** `onOutage(message)` reports why a request is being retried, and `onOutage("")` that it was answered. */
  constructor({ onOutage }) {
    this.onOutage = onOutage;
  }

  async getOverview() {
    return this.#requestJson("overview");
  }

  async getScore() {
    return this.#requestJson("score");
  }

  async getImage(imageId) {
    return this.#requestJson(buildUrl("image", imageId));
  }

  async getImageFile(imageId) {
    return this.#request(buildUrl("image.jpg", imageId));
  }

  async putAnnotation(imageId, version, boxes) {
    return this.#requestJson(buildUrl("image", imageId), { method: "PUT", body: JSON.stringify({ version, boxes }) });
  }

  /** Send `prompt` to the segmenter's `route`. It is not retried, since the user is waiting for the result. */
  async postPrompt(route, imageId, prompt) {
    const { status, body } = await fetchBody(buildUrl(route, imageId), { method: "POST", body: JSON.stringify(prompt) });
    const text = body ? await body.text() : SERVER_STOPPED_MESSAGE;
    if (status !== 200) throw new RequestError(text, status);
    return JSON.parse(text);
  }

  async #requestJson(url, options) {
    const body = await this.#request(url, options);
    return JSON.parse(await body.text());
  }

  async #request(url, options) {
    for (;;) {
      const { status, body } = await fetchBody(url, options);
      if (status === 200 || PERMANENT_ERROR_STATUSES.includes(status)) {
        this.onOutage("");
        if (status === 200) return body;
        throw new RequestError(await body.text(), status);
      }
      this.onOutage(body ? await body.text() : SERVER_STOPPED_MESSAGE);
      await sleep(RETRY_DELAY_MS);
    }
  }
}

function buildUrl(route, imageId) {
  return `${route}?${new URLSearchParams({ id: imageId })}`;
}

/** Return the response's status and body, or neither after a network error. */
async function fetchBody(url, options) {
  try {
    const response = await fetch(url, options);
    return { status: response.status, body: await response.blob() };
  } catch {
    return {};
  }
}

/** Sends the displayed image's annotations in order, each with the version that it replaces. */
export class SaveQueue {
  #pending = null; // the newest change that the server has not confirmed
  #sending = null;

  /** `onIdle()` follows the last confirmed change, and `onRejected(error)` a change that was discarded. */
  constructor(api, { onIdle, onRejected }) {
    Object.assign(this, { api, onIdle, onRejected });
  }

  get hasPendingChange() {
    return this.#pending !== null;
  }

  /** Save `boxes` as the annotation of `image`, and update `image.version`. Null deletes the annotation. */
  enqueue(image, boxes) {
    this.#pending = { image, boxes: structuredClone(boxes) };
    this.#sending ??= this.#sendPending();
  }

  /** Wait for the pending changes, and return whether they were saved. */
  async flush() {
    return (await this.#sending) ?? true;
  }

  async #sendPending() {
    try {
      while (this.#pending) {
        const change = this.#pending;
        const savedImage = await this.api.putAnnotation(change.image.id, change.image.version, change.boxes);
        change.image.version = savedImage.version;
        if (this.#pending === change) this.#pending = null;
      }
    } catch (error) {
      this.#pending = null;
      this.#sending = null;
      this.onRejected(error);
      return false;
    }
    this.#sending = null;
    this.onIdle();
    return true;
  }
}
