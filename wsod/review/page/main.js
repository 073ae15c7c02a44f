// The controller: the displayed image, the commands that act on it, and their buttons and shortcuts.

import { ApiClient, SaveQueue, sleep } from "./api.js";
import { BoxEditor } from "./editor.js";
import { createSvgElement, getElement } from "./elements.js";
import { EditHistory } from "./history.js";
import {
  ClassList, SuspectList, pluralize, renderImageDetails, renderOverview, renderParagraphs, renderProgress,
  renderSegmenterStatus, setBanner, setSaveStatus,
} from "./panels.js";
import { SegmenterClient } from "./segmenter.js";

const GOLDEN_ANGLE = 137.508; // in degrees; it separates the hues of any number of classes
// Input is ignored for this long after Accept displays the next image, so a double press cannot accept it.
const ACCEPT_DEBOUNCE_MS = 300;
const VIEW_DEBOUNCE_MS = 250; // a zoomed region is embedded once the view has been still for this long
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const historiesByImageId = new Map();
let image = null; // as the server describes it, with this page's edits in `annotation`, and any `error`
let activeTaskCount = 0;
let saveQueue = null;
let prefetchTimer = null;

const api = new ApiClient({
  onOutage(message) {
    setBanner("outage", message);
    if (message && saveQueue?.hasPendingChange) setSaveStatus("Not saved yet", true);
  },
});
const overview = await api.getOverview();
let annotatedIds = new Set(overview.annotated_ids);

const getClassColor = (label) => `oklch(0.82 0.2 ${(100 + overview.classes.indexOf(label) * GOLDEN_ANGLE) % 360})`;
const editor = new BoxEditor({
  getClassColor,
  onChange: () => commitAnnotation(structuredClone(editor.boxes)),
  onSelect: renderControls,
  onViewChange() {
    clearTimeout(prefetchTimer);
    prefetchTimer = setTimeout(prefetchEmbeddings, VIEW_DEBOUNCE_MS);
  },
  onClickImage: (point) => isEditable() && segmenter.state !== "unavailable" && runTask(() => addClickedBox(point)),
});
const segmenter = new SegmenterClient(api, { onStateChange: renderControls });
const classList = new ClassList(overview.classes, { getClassColor, onChoose: chooseClass });
const suspectList = new SuspectList(overview.suspects, {
  onChoose: (imageId) => isIdle() && runTask(() => openImage(imageId)),
});
saveQueue = new SaveQueue(api, {
  onIdle: () => setSaveStatus("Saved"),
  onRejected: (error) => runTask(() => recoverFromRejection(error)),
});

function isIdle() {
  return activeTaskCount === 0;
}

function isEditable() {
  return isIdle() && Boolean(image) && !image.error;
}

function getHistory() {
  if (!historiesByImageId.has(image.id)) historiesByImageId.set(image.id, new EditHistory());
  return historiesByImageId.get(image.id);
}

/** Block input until the asynchronous `task` ends. */
async function runTask(task) {
  activeTaskCount += 1;
  renderControls();
  try {
    await task();
  } catch (error) {
    setBanner("notice", error.message);
  }
  activeTaskCount -= 1;
  renderControls();
}

/** Return a loaded SVG element of the image's pixels. */
async function loadImageElement(imageId, [width, height]) {
  const href = URL.createObjectURL(await api.getImageFile(imageId));
  const element = createSvgElement("image", { width, height, preserveAspectRatio: "none" });
  await new Promise((resolve, reject) => {
    element.onload = resolve;
    element.onerror = () => reject(new Error(`The browser cannot decode ${imageId}.`));
    element.setAttribute("href", href);
  }).finally(() => URL.revokeObjectURL(href));
  return element;
}

/** Display an image, unless a pending change is rejected. Its name, pixels and boxes appear together. */
async function openImage(imageId) {
  if (!(await saveQueue.flush())) return;
  const loadedImage = await api.getImage(imageId);
  const imageElement = await loadImageElement(imageId, loadedImage.size).catch((error) => {
    loadedImage.error = error.message;
    return createSvgElement("g", {});
  });
  if (imageId !== image?.id) {
    editor.nextLabel = loadedImage.tags?.[0] ?? (editor.nextLabel || overview.classes[0]);
    history.replaceState(null, "", `#${new URLSearchParams({ id: imageId })}`);
    if (getElement("save-status").className === "error") setSaveStatus("");
  }
  image = loadedImage;
  editor.setImage(imageElement, image.size);
  setBanner("notice", image.error ?? "");
  renderBoxes();
  renderPanels();
  prefetchEmbeddings();
}

function getAdjacentImageId(offset) {
  return overview.queue[overview.queue.indexOf(image.id) + offset];
}

function prefetchEmbeddings() {
  clearTimeout(prefetchTimer);
  segmenter.prefetchEmbeddings(image.id, editor.zoomedRegion, getAdjacentImageId(1));
}

async function addClickedBox(point) {
  if (!segmenter.isLoaded) throw new Error("The segmenter is still loading. Drag to draw a box, or click again shortly.");
  const box = await segmenter.createBox(image.id, editor.zoomedRegion, point, editor.nextLabel);
  if (!box) throw new Error("The segmenter found no object there. Zoom in, or drag to draw its box.");
  if (!image.error) editor.addBox(box);
}

async function splitSelectedBox() {
  const box = editor.selectedBox;
  const instances = await segmenter.splitBox(image.id, box);
  if (instances.length < 2) {
    throw new Error("The segmenter found no separate objects in this box. Delete it, and click each object.");
  }
  // A rejected save may have replaced the boxes meanwhile.
  if (editor.boxes.includes(box)) editor.replaceBox(box, instances);
}

function createExtentCommand(key, step) {
  return {
    keys: [key],
    isEnabled: () => isEditable() && segmenter.hasExtent(editor.selectedBox, step),
    execute: () => editor.setSelectedCorners(segmenter.stepExtent(editor.selectedBox, step)),
  };
}

async function recoverFromRejection(error) {
  const rejectedAnnotation = image.annotation;
  setSaveStatus("Not saved", true);
  await openImage(image.id);
  if (image.error) return;
  // Older states predate the stored version, so undoing to them would discard both tabs' edits.
  historiesByImageId.delete(image.id);
  getHistory().push(rejectedAnnotation);
  setBanner("notice", error.isConflict ? `${error.message} That version is shown; Undo restores yours.` : error.message);
}

/** Save `annotation` as a new edit. */
function commitAnnotation(annotation) {
  const isChanged = JSON.stringify(annotation) !== JSON.stringify(image.annotation);
  if (isChanged) getHistory().push(image.annotation);
  saveAnnotation(annotation);
}

function saveAnnotation(annotation) {
  image.annotation = annotation;
  saveQueue.enqueue(image, annotation);
  setSaveStatus("Saving…");
  setBanner("notice", "");
  renderPanels();
}

function restoreAnnotation(annotation) {
  saveAnnotation(annotation);
  renderBoxes();
}

function resetAnnotation() {
  commitAnnotation(null);
  renderBoxes();
}

function chooseClass(label) {
  if (isEditable()) editor.setLabel(label);
}

async function acceptImage() {
  // An unchanged annotation is sent too: the server then detects that another tab has replaced it.
  commitAnnotation(structuredClone(editor.boxes));
  renderBoxes();
  await openAdjacentImage(1);
  await sleep(ACCEPT_DEBOUNCE_MS);
}

async function openAdjacentImage(offset) {
  const imageId = getAdjacentImageId(offset);
  await (imageId === undefined ? openFinishDialog() : openImage(imageId));
}

async function openFinishDialog() {
  if (!(await saveQueue.flush())) return;
  const currentOverview = await api.getOverview();
  annotatedIds = new Set(currentOverview.annotated_ids);
  renderOverview(currentOverview);
  renderProgress(overview, annotatedIds.size);
  getElement("finish-heading").textContent = `${pluralize(annotatedIds.size, "image")} annotated`;
  if (!annotatedIds.size) throw new Error("No image is annotated yet. Edit an image's boxes, or accept it.");
  // The score appears only here: one that followed each edit would bias the annotations.
  if (overview.is_test) renderParagraphs("score", await api.getScore());
  getElement("finish-dialog").showModal();
}

// By button id.
const COMMANDS = {
  previous: {
    keys: ["p"],
    isEnabled: () => isIdle() && overview.queue.indexOf(image?.id) > 0,
    execute: () => runTask(() => openAdjacentImage(-1)),
  },
  next: { keys: ["n"], isEnabled: () => isIdle() && Boolean(image), execute: () => runTask(() => openAdjacentImage(1)) },
  finish: { keys: ["f"], isEnabled: isIdle, execute: () => runTask(openFinishDialog) },
  accept: { keys: ["enter"], isEnabled: isEditable, execute: () => runTask(acceptImage) },
  undo: {
    keys: ["z", "ctrl+z"],
    isEnabled: () => isEditable() && getHistory().canUndo,
    execute: () => restoreAnnotation(getHistory().undo(image.annotation)),
  },
  redo: {
    keys: ["y", "ctrl+y", "shift+z", "ctrl+shift+z"],
    isEnabled: () => isEditable() && getHistory().canRedo,
    execute: () => restoreAnnotation(getHistory().redo(image.annotation)),
  },
  delete: {
    keys: ["delete", "backspace"],
    isEnabled: () => isEditable() && Boolean(editor.selectedBox),
    execute: () => editor.deleteBoxes([editor.selectedBox]),
  },
  clear: { keys: ["x"], isEnabled: isEditable, execute: () => editor.deleteBoxes(editor.boxes) },
  reset: { keys: ["r"], isEnabled: () => isEditable() && Boolean(image.annotation), execute: resetAnnotation },
  part: createExtentCommand("q", -1),
  whole: createExtentCommand("w", 1),
  split: {
    keys: ["d"],
    isEnabled: () => isEditable() && segmenter.isLoaded && Boolean(editor.selectedBox),
    execute: () => runTask(splitSelectedBox),
  },
};
const EDITOR_SHORTCUTS = {
  s: () => editor.selectNextBox(),
  b: () => editor.addCenteredBox(),
  0: () => editor.resetZoom(),
  escape: () => editor.selectBox(null),
  "/": () => getElement("search").focus(),
};

function renderBoxes() {
  editor.setBoxes(image.error ? [] : (image.annotation ?? image.predictions), !image.annotation);
}

function renderPanels() {
  if (image.annotation) annotatedIds.add(image.id);
  else annotatedIds.delete(image.id);
  renderProgress(overview, annotatedIds.size);
  renderImageDetails(overview, image);
  suspectList.render(annotatedIds);
  renderControls();
}

function renderControls() {
  document.body.ariaBusy = activeTaskCount > 0;
  getElement("canvas").classList.toggle("disabled", activeTaskCount > 0 || Boolean(image?.error));
  for (const [id, command] of Object.entries(COMMANDS)) getElement(id).disabled = !command.isEnabled();
  classList.render(editor);
  renderSegmenterStatus(segmenter);
}

/** Return the name of a key combination, such as "ctrl+shift+z". */
function getShortcutName(event) {
  const key = event.key.toLowerCase();
  // Some keyboard layouts need Shift for digits and "/".
  const hasShift = event.shiftKey && /^[a-z]$/.test(key);
  const modifiers = [(event.ctrlKey || event.metaKey) && "ctrl", event.altKey && "alt", hasShift && "shift"];
  return [...modifiers.filter(Boolean), key].join("+");
}

function findKeyAction(event) {
  const shortcut = getShortcutName(event);
  if (shortcut === "enter" && event.target.matches("button, summary")) return null;
  const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(shortcut));
  if (command) return command.isEnabled() ? command.execute : null;
  if (!isEditable()) return null;
  if (shortcut.startsWith("arrow")) return () => editor.nudgeBox(ARROW_DIRECTIONS[event.key], event.shiftKey);
  const label = /^[1-9]$/.test(shortcut) && classList.visibleLabels[shortcut - 1];
  return label ? () => editor.setLabel(label) : EDITOR_SHORTCUTS[shortcut];
}

function handleKeyDown(event) {
  if (event.repeat && !(event.key in ARROW_DIRECTIONS)) {
    // A focused button would be clicked by each repeated Enter.
    if (event.key === "Enter") event.preventDefault();
    return;
  }
  const action = !getElement("finish-dialog").open && !editor.isDragging && findKeyAction(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function handleSearchKeyDown(event) {
  event.stopPropagation();
  if (event.key !== "Enter" && event.key !== "Escape") return;
  if (event.key === "Enter" && classList.visibleLabels.length) chooseClass(classList.visibleLabels[0]);
  classList.setQuery("");
  event.target.blur();
}

function addEventListeners() {
  for (const [id, command] of Object.entries(COMMANDS)) {
    getElement(id).onclick = (event) => {
      const isRepeatedAccept = id === "accept" && event.detail > 1;
      if (command.isEnabled() && !isRepeatedAccept) command.execute();
    };
  }
  getElement("copy").onclick = async ({ target }) => {
    await navigator.clipboard.writeText(getElement("command").textContent);
    target.textContent = "Copied";
  };
  getElement("search").oninput = ({ target }) => classList.setQuery(target.value);
  getElement("search").onkeydown = handleSearchKeyDown;
  // A clicked button must not keep the focus, or Enter would click it again.
  addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
  addEventListener("keydown", handleKeyDown);
  addEventListener("beforeunload", (event) => saveQueue.hasPendingChange && event.preventDefault());
}

function getInitialImageId() {
  const requestedId = new URLSearchParams(location.hash.slice(1)).get("id");
  if (overview.queue.includes(requestedId)) return requestedId;
  return overview.queue.find((imageId) => !annotatedIds.has(imageId)) ?? overview.queue[0];
}

renderOverview(overview);
addEventListeners();
runTask(() => openImage(getInitialImageId()));
