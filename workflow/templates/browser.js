// The report's image browser: its data, filters and pages. wsod/report/browser.py writes the data.
// The scripts are concatenated into one module: overlays.js, viewer.js, curves.js, then this file.

const PAGE_SIZE = 48;
const ANY_CLASS = -2;
const FALSE_POSITIVE_TYPES = ["localization error", "classification error", "duplicate", "background"];

const data = JSON.parse(getElement("browser-data").textContent);

function convertColumnsToRows(columns) {
  const entries = Object.entries(columns);
  return entries[0][1].map((_, index) => {
    const row = {};
    for (const [name, values] of entries) row[name] = values[index];
    return row;
  });
}

const images = convertColumnsToRows(data.images);
for (const [name, columns] of Object.entries(data.tables)) {
  for (const image of images) image[name] = [];
  for (const row of convertColumnsToRows(columns)) images[row.image][name].push(row);
}

// A filter's `level` is null where each class has its default threshold.
const isDetected = (row, filter) => (filter.level === null ? row.is_detected : row.level >= filter.level);
const isInScoreRange = (detection, filter) => isDetected(detection, filter) && detection.level <= filter.maxLevel;
const isFalsePositive = (detection) => FALSE_POSITIVE_TYPES.includes(detection.outcome);
const isTagFalseNegative = (tag, filter) => !isDetected(tag, filter);
const isFalseNegative = (truth, filter) => truth.is_evaluated && !isDetected(truth, filter);

function createDetectionCategory(title, isMember) {
  return { title, table: "detections", matches: (row, filter) => isInScoreRange(row, filter) && isMember(row) };
}

// The options of "Show", by value. Each lists the images that have a matching row in its table.
const CATEGORIES = {
  all: { ...createDetectionCategory("All images", () => true), unit: "detection" },
  detections: { ...createDetectionCategory("Detections", () => true), unit: "detection" },
  "true positive": createDetectionCategory("True positives", (row) => row.outcome === "true positive"),
  "false positive": createDetectionCategory("False positives", isFalsePositive),
  ...Object.fromEntries(
    FALSE_POSITIVE_TYPES.map((type) => [type, createDetectionCategory(`– ${type}`, (row) => row.outcome === type)]),
  ),
  "false negative": { title: "False negatives", table: "truth", matches: isFalseNegative },
  "tag false positive": { ...createDetectionCategory("Tag false positives", (row) => row.is_untagged), unit: "detection" },
  "tag false negative": { title: "Tag false negatives", table: "tags", matches: isTagFalseNegative, unit: "tag" },
  "pseudo-label": { title: "Pseudo-labels", table: "pseudo_labels", matches: () => true },
  "class map": { title: "Class maps", table: "class_maps", matches: () => true, unit: "class map" },
  mask: { title: "Masks", table: "masks", matches: () => true, unit: "mask" },
};

const SORT_KEYS = {
  default: () => 0,
  count: ({ rows }) => -rows.length,
  highest: ({ rows }) => -rows.reduce((score, row) => Math.max(score, row.score ?? 0), 0),
  lowest: ({ rows }) => rows.reduce((score, row) => Math.min(score, row.score ?? 1), 1),
};

const controls = getElement("filters").elements;
let usesDefaultThresholds = true;
let filter = null;
let results = []; // each has an `image`, and its `rows` that match the filter
let pageIndex = 0;

function readFilter() {
  return {
    category: CATEGORIES[controls.category.value],
    label: Number(controls.label.value),
    split: controls.split.value,
    query: controls.query.value.trim().toLowerCase(),
    level: usesDefaultThresholds ? null : Number(controls.level.value),
    maxLevel: Number(controls.max_level.value),
  };
}

function findResults() {
  const { category, label, split, query } = filter;
  const hasClass = (row) => label === ANY_CLASS || row.label === label;
  const matches = [];
  for (const image of images) {
    if ((split && image.split !== split) || !image.image_id.toLowerCase().includes(query)) continue;
    const rows = image[category.table].filter((row) => hasClass(row) && category.matches(row, filter));
    // "All images" keeps those in which nothing is detected.
    const isListed =
      category === CATEGORIES.all && (label === ANY_CLASS || image.tags.some(hasClass) || image.truth.some(hasClass));
    if (rows.length || isListed) matches.push({ image, rows });
  }
  for (const result of matches) result.sortKey = SORT_KEYS[controls.order.value](result);
  return matches.sort((first, second) => first.sortKey - second.sortKey);
}

/** Return the minimum score of `filter`, or null if it differs between classes. */
function getThreshold({ level, label }) {
  if (level !== null) return data.thresholds[level];
  if (label !== ANY_CLASS) return data.class_thresholds[label];
  return new Set(data.class_thresholds).size === 1 ? data.class_thresholds[0] : null;
}

const findLevel = (threshold) => data.thresholds.findLastIndex((value) => value <= Number(formatThreshold(threshold)));
const formatThreshold = (threshold) => (threshold === null ? "class default" : String(Number(threshold.toPrecision(3))));

function applyFilter() {
  filter = readFilter();
  results = findResults();
  const rowCount = results.reduce((count, { rows }) => count + rows.length, 0);
  const rowText = pluralize(rowCount, filter.category.unit ?? "box");
  getElement("result-count").textContent = `${pluralize(results.length, "image")}, ${rowText}`;
  const threshold = getThreshold(filter);
  if (usesDefaultThresholds) controls.level.value = threshold === null ? data.default_level : findLevel(threshold);
  getElement("level-text").textContent = `Score ≥ ${formatThreshold(threshold)}`;
  const upperLimit = data.thresholds[filter.maxLevel + 1];
  getElement("max-level-text").textContent = upperLimit === undefined ? "No upper limit" : `Score < ${upperLimit}`;
  renderCurves(filter);
  showPage(0);
}

function showPage(index) {
  const pageCount = Math.max(1, Math.ceil(results.length / PAGE_SIZE));
  pageIndex = clamp(index, 0, pageCount - 1);
  const start = pageIndex * PAGE_SIZE;
  const cards = results.slice(start, start + PAGE_SIZE).map((result, offset) => createCard(result, start + offset));
  getElement("cards").replaceChildren(...cards);
  for (const pager of document.querySelectorAll(".pager")) {
    Object.assign(pager.elements.page, { value: pageIndex + 1, max: pageCount });
    pager.elements.total.value = pageCount;
    pager.elements.previous.disabled = pageIndex === 0;
    pager.elements.next.disabled = pageIndex === pageCount - 1;
    pager.hidden = pageCount === 1;
  }
}

function createCard(result, resultIndex) {
  const { image, rows } = result;
  const drawing = createSvgElement("svg", { viewBox: `0 0 ${image.width} ${image.height}` });
  drawing.append(createImageElement(image, image.data_uri ?? image.url), createOverlays(result, filter, getDefaultLayers(result, filter)));
  const caption = createHtmlElement("span", { className: "muted" }, summarizeRows(rows) || image.split);
  const properties = { className: "card", type: "button", onclick: () => openViewer(resultIndex) };
  return createHtmlElement("button", properties, drawing, createHtmlElement("span", {}, image.image_id), caption);
}

function summarizeRows(rows) {
  const counts = new Map();
  for (const { label } of rows) counts.set(label, (counts.get(label) ?? 0) + 1);
  return [...counts].map(([label, count]) => `${count} ${data.classes[label] ?? "without a class"}`).join(", ");
}

function initializeControls() {
  const hasOutcomes = data.tables.truth.is_evaluated.includes(1) || data.tables.detections.outcome.some(Boolean);
  for (const [value, { title, table, unit }] of Object.entries(CATEGORIES)) {
    const needsOutcomes = !unit && table !== "pseudo_labels";
    const isAvailable = needsOutcomes ? hasOutcomes : table === "detections" || data.tables[table].image.length > 0;
    if (isAvailable) controls.category.add(new Option(title, value));
  }
  controls.label.append(new Option("All classes", ANY_CLASS), ...data.classes.map((name, label) => new Option(name, label)));
  for (const split of new Set(data.images.split)) controls.split.add(new Option(split));
  const lastLevel = data.thresholds.length - 1;
  for (const slider of [controls.level, controls.max_level]) {
    Object.assign(slider, { min: data.min_level, max: lastLevel, defaultValue: lastLevel });
  }
}

/** A link's `data-*` attributes select a category, and optionally a split and a class by name. */
function followFilterLink({ dataset }) {
  getElement("filters").reset();
  usesDefaultThresholds = true;
  controls.category.value = dataset.category;
  controls.split.value = dataset.split ?? "";
  if (dataset.label !== undefined) controls.label.value = data.classes.indexOf(dataset.label);
  // The control lacks a value whose images are all left out.
  for (const select of [controls.category, controls.split]) select.selectedIndex = Math.max(select.selectedIndex, 0);
  applyFilter();
}

function addBrowserListeners() {
  addEventListener("submit", (event) => event.preventDefault());
  getElement("filters").oninput = ({ target }) => {
    if (target === controls.level) usesDefaultThresholds = false;
    applyFilter();
  };
  getElement("reset-filters").onclick = () => followFilterLink({ dataset: { category: "all" } });
  for (const link of document.querySelectorAll("a[data-category]")) link.onclick = () => followFilterLink(link);
  for (const pager of document.querySelectorAll(".pager")) {
    const turnPage = (index) => {
      showPage(index);
      if (getElement("results").getBoundingClientRect().top < 0) getElement("results").scrollIntoView();
    };
    pager.elements.previous.onclick = () => turnPage(pageIndex - 1);
    pager.elements.next.onclick = () => turnPage(pageIndex + 1);
    pager.elements.page.onchange = ({ target }) => turnPage(Math.round(target.value) - 1);
  }
}

initializeControls();
addBrowserListeners();
addViewerListeners();
applyFilter();
