// The header and the sidebar. List items are updated in place, so that none moves under the pointer.

import { createHtmlElement, getElement } from "./elements.js";

const MAX_VISIBLE_SUSPECTS = 50;
const CLASS_SHORTCUT_COUNT = 9;

const formatNumber = (number) => number.toLocaleString("en");

export const pluralize = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

const describeSuspect = ({ label, likelier }) => `Tagged ${label}, but ${likelier} scores higher.`;

/** Show `message` in the banner `id`, or hide the banner if `message` is empty. */
export function setBanner(id, message) {
  const banner = getElement(id);
  if (banner.textContent !== message) banner.textContent = message;
}

export function setSaveStatus(text, isError = false) {
  Object.assign(getElement("save-status"), { textContent: text, className: isError ? "error" : "muted" });
}

export function renderOverview(overview) {
  for (const element of document.querySelectorAll("[data-mode]")) {
    element.hidden = element.dataset.mode !== (overview.is_test ? "test" : "training");
  }
  getElement("run-name").textContent = overview.name;
  getElement("corrections-path").textContent = overview.corrections_path;
  getElement("command").textContent = overview.command;
  getElement("search").hidden = overview.classes.length <= CLASS_SHORTCUT_COUNT;
  getElement("warning-section").hidden = !overview.warnings.length;
  getElement("warning-count").textContent = pluralize(overview.warnings.length, "warning");
  renderParagraphs("warnings", overview.warnings);
}

export function renderParagraphs(id, texts) {
  getElement(id).replaceChildren(...texts.map((text) => createHtmlElement("p", {}, text)));
}

export function renderProgress(overview, annotatedCount) {
  const roundCount = Math.max(1, Math.ceil(annotatedCount / overview.round_size));
  const targetCount = Math.min(overview.queue.length, roundCount * overview.round_size);
  Object.assign(getElement("progress"), { max: targetCount, value: annotatedCount });
  getElement("count").textContent =
    annotatedCount >= targetCount
      ? `${annotatedCount} annotated: ready to ${overview.is_test ? "score" : "retrain"}`
      : `${annotatedCount} of ${targetCount} annotated`;
}

export function renderSegmenterStatus({ state, statusText }) {
  const status = getElement("segmenter-status");
  if (status.textContent !== statusText) status.textContent = statusText;
  status.className = state === "unavailable" ? "warning" : "muted";
  getElement("segmenter").dataset.state = state;
}

export function renderImageDetails(overview, image) {
  const position = overview.queue.indexOf(image.id) + 1;
  const tagList = image.tags?.join(", ") || "none";
  const initialState = overview.is_test ? "Not annotated" : "Predicted";
  const annotationState = image.annotation ? "Annotated" : initialState;
  const textsById = {
    name: image.id,
    position: `${formatNumber(position)} of ${formatNumber(overview.queue.length)}`,
    state: image.error ? "Unavailable" : annotationState,
    tags: image.tags ? `Tags: ${tagList}` : "Untagged",
    hints: image.error ? "" : listHints(overview, image).join("\n"),
    reason: image.reason && `Why this image: ${image.reason}`,
  };
  for (const [id, text] of Object.entries(textsById)) getElement(id).textContent = text;
  getElement("state").classList.toggle("annotated", Boolean(image.annotation) && !image.error);
}

function listHints(overview, image) {
  const labels = new Set((image.annotation ?? image.predictions).map((box) => box.label));
  const tagsWithoutBox = (image.tags ?? []).filter((tag) => !labels.has(tag));
  const tagHints = tagsWithoutBox.map((tag) => `The tag ${tag} has no box.`);
  if (image.annotation) return tagHints;
  const suspects = overview.suspects.filter((suspect) => suspect.image_id === image.id);
  const failedClasses = overview.failed_classes.filter((label) => labels.has(label));
  const verdictHints = failedClasses.map((label) => `Predictions of ${label} are unreliable.`);
  return [...suspects.map(describeSuspect), ...verdictHints, ...tagHints];
}

export class ClassList {
  visibleLabels = [];
  #buttonsByLabel = new Map();

  constructor(labels, { getClassColor, onChoose }) {
    for (const label of labels) {
      const swatch = createHtmlElement("span", { className: "swatch" });
      swatch.style.background = getClassColor(label);
      const properties = { onclick: () => onChoose(label) };
      this.#buttonsByLabel.set(label, createHtmlElement("button", properties, swatch, label, createHtmlElement("kbd")));
    }
    getElement("classes").append(...this.#buttonsByLabel.values());
    this.setQuery("");
  }

  /** List only the classes whose name contains `query`, and number their shortcuts. */
  setQuery(query) {
    getElement("search").value = query;
    this.visibleLabels = [];
    for (const [label, button] of this.#buttonsByLabel) {
      button.hidden = !label.toLowerCase().includes(query.toLowerCase());
      if (button.hidden) continue;
      const shortcut = this.visibleLabels.push(label);
      button.lastChild.textContent = shortcut <= CLASS_SHORTCUT_COUNT ? shortcut : "";
    }
  }

  render(editor) {
    const activeLabel = editor.relabelTarget?.label ?? editor.nextLabel;
    getElement("class-heading").textContent = `Class of the ${editor.relabelTarget ? "selected" : "next"} box`;
    for (const [label, button] of this.#buttonsByLabel) button.ariaPressed = label === activeLabel;
  }
}

export class SuspectList {
  #renderedKey = null;

  constructor(suspects, { onChoose }) {
    Object.assign(this, { suspects, onChoose });
  }

  /** List the suspect tags of the images that are not in `annotatedIds`. */
  render(annotatedIds) {
    const openSuspects = this.suspects.filter((suspect) => !annotatedIds.has(suspect.image_id));
    const visibleSuspects = openSuspects.slice(0, MAX_VISIBLE_SUSPECTS);
    const truncation = openSuspects.length > MAX_VISIBLE_SUSPECTS ? `, top ${MAX_VISIBLE_SUSPECTS} shown` : "";
    getElement("suspect-count").textContent = pluralize(openSuspects.length, "suspect tag") + truncation;
    const key = JSON.stringify(visibleSuspects);
    if (key === this.#renderedKey) return;
    this.#renderedKey = key;
    getElement("suspects").replaceChildren(...visibleSuspects.map((suspect) => this.#createButton(suspect)));
  }

  #createButton(suspect) {
    const text = `${describeSuspect(suspect)} Suspicion: ${suspect.suspicion.toFixed(2)}`;
    const description = createHtmlElement("span", { className: "muted" }, text);
    const properties = { onclick: () => this.onChoose(suspect.image_id) };
    return createHtmlElement("button", properties, suspect.image_id, description);
  }
}
