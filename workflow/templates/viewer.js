// The enlarged view of one result of the image browser, with zoom and a choice of layers.

const MAX_ZOOM = 40;
const CAPTION_SCREEN_SIZE = 13;

const viewerCanvas = getElement("viewer-canvas");
const layerControls = getElement("layers").elements;
let viewerIndex = 0;
let viewport = null; // `zoom`, and the `x` and `y` of the top left corner in image pixels

function openViewer(resultIndex) {
  const layers = getDefaultLayers(results[resultIndex], filter);
  for (const checkbox of layerControls.table) checkbox.checked = layers.tables.includes(checkbox.value);
  getElement("viewer").showModal();
  showResult(resultIndex, layers);
}

function showResult(resultIndex, { maskTable, classMap }) {
  viewerIndex = resultIndex;
  const { image } = results[viewerIndex];
  const tags = image.tags.map((tag) => data.classes[tag.label] + (isTagFalseNegative(tag, filter) ? " (not detected)" : ""));
  const tagText = image.split === "untagged" ? "" : ` Tags: ${tags.join(", ") || "none"}.`;
  getElement("viewer-name").textContent = image.image_id;
  getElement("viewer-details").textContent = `Split: ${image.split}. ${image.width} × ${image.height} pixels.${tagText}`;
  getElement("viewer-position").textContent = `${(viewerIndex + 1).toLocaleString("en")} of ${results.length.toLocaleString("en")}`;
  getElement("viewer-previous").ariaDisabled = viewerIndex === 0;
  getElement("viewer-next").ariaDisabled = viewerIndex === results.length - 1;

  for (const checkbox of layerControls.table) checkbox.parentNode.hidden = !image[checkbox.value].length;
  const maskTables = [...new Set(image.masks.map((row) => row.table))];
  setOptions(layerControls.mask_table, maskTables, maskTables.indexOf(maskTable));
  const mapTitles = image.class_maps.map((row) => `${data.classes[row.label]} (${row.node})`);
  setOptions(layerControls.class_map, mapTitles, image.class_maps.indexOf(classMap));
  renderPixels(image);
  setViewport(1, 0, 0);
  renderBoxList();
}

/** Fill `select` with "none" and `titles`, and hide it if there are no titles. */
function setOptions(select, titles, selectedIndex) {
  select.replaceChildren(new Option("none", ""), ...titles.map((title) => new Option(title, title)));
  select.selectedIndex = selectedIndex + 1;
  select.parentNode.hidden = !titles.length;
}

function readLayers() {
  return {
    tables: [...layerControls.table].filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value),
    maskTable: layerControls.mask_table.value,
    classMap: results[viewerIndex].image.class_maps[layerControls.class_map.selectedIndex - 1],
  };
}

function showAdjacentResult(offset) {
  const result = results[viewerIndex + offset];
  if (!result) return;
  const { maskTable, classMap } = readLayers();
  const classMaps = filter.category.table === "class_maps" ? result.rows : result.image.class_maps;
  showResult(viewerIndex + offset, { maskTable, classMap: classMap && classMaps[0] });
}

/** Show the embedded copy, and replace it with the original file if the browser can open that. */
function renderPixels(image) {
  const layer = getElement("viewer-pixels");
  const source = getElement("viewer-source");
  const embedded = createImageElement(image, image.data_uri ?? "");
  layer.replaceChildren(embedded);
  source.textContent = image.data_uri ? "Showing the embedded copy." : "The image file is not available.";
  if (image.data_uri && !layerControls.original.checked) return;
  const original = new Image();
  original.onload = () => {
    const hasSameSize = original.naturalWidth === image.width && original.naturalHeight === image.height;
    if (!hasSameSize || !embedded.isConnected) return;
    layer.append(createImageElement(image, image.url));
    source.textContent = "Showing the file as it is on disk now.";
  };
  original.src = image.url;
}

function renderViewerOverlays() {
  const fontSize = CAPTION_SCREEN_SIZE / viewerCanvas.getScreenCTM().a;
  getElement("viewer-overlays").replaceChildren(createOverlays(results[viewerIndex], filter, readLayers(), fontSize));
}

function renderBoxList() {
  const boxes = listBoxes(results[viewerIndex].image, filter, readLayers());
  const items = boxes.map(({ row, style, description }, index) => {
    const setFocus = (isFocused) => viewerCanvas.querySelectorAll(".box")[index].classList.toggle("focused", isFocused);
    const properties = { className: style, onmouseenter: () => setFocus(true), onmouseleave: () => setFocus(false) };
    return createHtmlElement("li", properties, `${formatCaption(row)}, ${description}`);
  });
  getElement("viewer-boxes").replaceChildren(...items);
}

function setViewport(zoom, x, y) {
  const { width, height } = results[viewerIndex].image;
  viewport = { zoom, x: clamp(x, 0, width - width / zoom), y: clamp(y, 0, height - height / zoom) };
  viewerCanvas.setAttribute("viewBox", `${viewport.x} ${viewport.y} ${width / zoom} ${height / zoom}`);
  renderViewerOverlays();
}

function handleViewerWheel(event) {
  event.preventDefault();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(viewerCanvas.getScreenCTM().inverse());
  const zoom = clamp(viewport.zoom * Math.exp(-event.deltaY / 400), 1, MAX_ZOOM);
  const scale = viewport.zoom / zoom;
  setViewport(zoom, x + (viewport.x - x) * scale, y + (viewport.y - y) * scale);
}

function handleViewerDrag({ buttons, movementX, movementY }) {
  if (!buttons) return;
  const scale = viewerCanvas.getScreenCTM().a;
  setViewport(viewport.zoom, viewport.x - movementX / scale, viewport.y - movementY / scale);
}

function addViewerListeners() {
  const viewer = getElement("viewer");
  viewerCanvas.addEventListener("wheel", handleViewerWheel, { passive: false });
  viewerCanvas.onpointermove = handleViewerDrag;
  getElement("viewer-previous").onclick = () => showAdjacentResult(-1);
  getElement("viewer-next").onclick = () => showAdjacentResult(1);
  getElement("viewer-close").onclick = () => viewer.close();
  getElement("layers").oninput = ({ target }) => {
    if (target === layerControls.original) renderPixels(results[viewerIndex].image);
    renderViewerOverlays();
    renderBoxList();
  };
  addEventListener("keydown", (event) => {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!viewer.open || !offset || event.altKey) return;
    event.preventDefault();
    showAdjacentResult(offset);
  });
  viewer.onclose = () => {
    const viewerPageIndex = Math.floor(viewerIndex / PAGE_SIZE);
    if (viewerPageIndex !== pageIndex) showPage(viewerPageIndex);
    getElement("cards").children[viewerIndex % PAGE_SIZE]?.focus();
  };
}
