// SVG drawings of an image and its layers, in image pixels. Names become text nodes, never markup.

const getElement = (id) => document.getElementById(id);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function pluralize(count, noun) {
  const suffix = noun.endsWith("x") ? "es" : "s";
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : suffix}`;
}

function createHtmlElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(getElement("viewer-canvas").namespaceURI, tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(...children);
  return element;
}

function createImageElement({ width, height }, href, className = "") {
  return createSvgElement("image", { width, height, href, class: className, preserveAspectRatio: "none" });
}

/** Return the `tables` to draw for `result`, and the rows' `maskTable` and `classMap`, if any. */
function getDefaultLayers({ rows }, { category: { table } }) {
  const tablesByCategory = { pseudo_labels: ["truth", "pseudo_labels"], masks: [], class_maps: [] };
  return {
    tables: tablesByCategory[table] ?? ["truth", "detections"],
    maskTable: table === "masks" ? rows[0].table : null,
    classMap: table === "class_maps" ? rows[0] : null,
  };
}

/** Return the `row`, CSS `style` and `description` of each box of `layers` in `image`. */
function listBoxes(image, filter, layers) {
  const boxes = [];
  const addBoxes = (rows, describe) => boxes.push(...rows.map((row) => ({ row, ...describe(row) })));
  if (layers.tables.includes("truth")) {
    addBoxes(image.truth, (row) =>
      isFalseNegative(row, filter)
        ? { style: "false-negative", description: "false negative" }
        : { style: "truth", description: "ground truth" },
    );
  }
  if (layers.tables.includes("pseudo_labels")) {
    addBoxes(image.pseudo_labels, () => ({ style: "pseudo-label", description: "pseudo-label" }));
  }
  if (layers.tables.includes("detections")) {
    addBoxes(image.detections.filter((row) => isInScoreRange(row, filter)), describeDetection);
  }
  const masks = image.masks.filter((row) => row.table === layers.maskTable);
  addBoxes(masks, (row) => ({ style: "mask", description: row.outline ? "mask" : "box without a mask" }));
  return boxes;
}

function describeDetection(detection) {
  if (detection.outcome === "true positive") return { style: "true-positive", description: detection.outcome };
  if (detection.outcome) return { style: "false-positive", description: `false positive: ${detection.outcome}` };
  if (detection.is_untagged) return { style: "false-positive", description: "class not tagged" };
  return { style: "unevaluated", description: "not evaluated" };
}

function formatCaption({ label, score }) {
  const scoreText = score === undefined ? "" : score.toFixed(score < 0.1 ? 3 : 2);
  return `${data.classes[label] ?? ""} ${scoreText}`.trim();
}

/** Draw `layers`. Boxes that match the filter are highlighted. Captions need a `fontSize`. */
function createOverlays({ image, rows }, filter, layers, fontSize = 0) {
  const group = createSvgElement("g", { "font-size": fontSize });
  if (layers.classMap) group.append(createImageElement(image, layers.classMap.data_uri, "class-map"));
  const { table } = filter.category;
  const listsAll = ["all", "detections"].some((name) => CATEGORIES[name] === filter.category) && filter.label === ANY_CLASS;
  const highlightsRows = !listsAll && layers.tables.includes(table);
  const matchingRows = new Set(rows);
  for (const [index, { row, style }] of listBoxes(image, filter, layers).entries()) {
    const shapes = createSvgElement("g", { class: `box ${style}` }, createShape(image, row, index));
    if (highlightsRows) shapes.classList.add(matchingRows.has(row) ? "highlighted" : "dimmed");
    if (fontSize) {
      const y = row.score === undefined ? row.y2 - fontSize / 3 : row.y1 + fontSize;
      shapes.append(createSvgElement("text", { x: row.x1 + fontSize / 4, y }, formatCaption(row)));
    }
    group.append(shapes);
  }
  return group;
}

function createShape(image, { x1, y1, x2, y2, outline, grid_side: gridSide }, index) {
  if (!outline) return createSvgElement("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1 });
  // The outline joins the centers of mask pixels.
  const transform = `scale(${image.width / gridSide} ${image.height / gridSide}) translate(.5 .5)`;
  const goldenAngle = 137.5;
  return createSvgElement("path", { d: outline, transform, fill: `hsl(${index * goldenAngle + 200} 100% 55%)` });
}
