// Click-to-box and box splitting. The server runs the segmenter, and this class requests embeddings ahead.

const STATUS_TEXTS = {
  loading: "Loading the segmenter…",
  embedding: "Preparing this image…",
  ready: "Click an object to get its box.",
};

export class SegmenterClient {
  state = "loading"; // a key of STATUS_TEXTS, or "unavailable"
  #unavailableReason = "";
  #queuedViews = [];
  #currentView = null;
  #isRequesting = false;
  #extentsByBox = new WeakMap();

  /** `onStateChange()` follows each change of `state`. */
  constructor(api, { onStateChange }) {
    Object.assign(this, { api, onStateChange });
  }

  get isLoaded() {
    return this.state === "embedding" || this.state === "ready";
  }

  get statusText() {
    return STATUS_TEXTS[this.state] ?? `Click-to-box and Split are unavailable: ${this.#unavailableReason}`;
  }

  /** Request the embedding of `region` of `imageId`, then that of `nextImageId`. Earlier requests are dropped. */
  prefetchEmbeddings(imageId, region, nextImageId) {
    if (this.state === "unavailable") return;
    this.#currentView = { imageId, region };
    this.#queuedViews = [this.#currentView];
    if (nextImageId !== undefined) this.#queuedViews.push({ imageId: nextImageId, region: null });
    if (this.isLoaded) this.#setState("embedding");
    if (!this.#isRequesting) this.#requestEmbeddings();
  }

  /** Return a box of class `label` around the object at `point`, or null if there is none. */
  async createBox(imageId, region, point, label) {
    const { extents, best_index: index } = await this.api.postPrompt("extents", imageId, { region, point });
    if (!extents.length) return null;
    const box = { label, corners: extents[index] };
    this.#extentsByBox.set(box, { extents, index });
    return box;
  }

  /** Whether a clicked `box` has a smaller (`step` -1) or a larger (`step` 1) extent. */
  hasExtent(box, step) {
    const entry = this.#extentsByBox.get(box);
    return Boolean(entry?.extents[entry.index + step]);
  }

  /** Return the corners of the extent of `box` that `hasExtent` describes, and make it the current one. */
  stepExtent(box, step) {
    const entry = this.#extentsByBox.get(box);
    entry.index += step;
    return entry.extents[entry.index];
  }

  /** Return a box for each object inside `box`. */
  async splitBox(imageId, box) {
    const { instances } = await this.api.postPrompt("instances", imageId, { corners: box.corners });
    return instances.map((corners) => ({ label: box.label, corners }));
  }

  // One request at a time, so that skipping through images builds no backlog on the server.
  async #requestEmbeddings() {
    this.#isRequesting = true;
    while (this.#queuedViews.length && this.state !== "unavailable") {
      const view = this.#queuedViews.shift();
      // After an error, a click requests the embedding again and reports the cause.
      const response = await this.api.postPrompt("embedding", view.imageId, { region: view.region }).catch(() => ({}));
      this.#unavailableReason = response.unavailable_reason;
      if (this.#unavailableReason) this.#setState("unavailable");
      else if (view === this.#currentView) this.#setState("ready");
    }
    this.#isRequesting = false;
  }

  #setState(state) {
    this.state = state;
    this.onStateChange();
  }
}
