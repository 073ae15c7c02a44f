// The SVG canvas: an image, its boxes and their pointer interactions. Coordinates are image pixels.

import { createSvgElement, getElement } from "./elements.js";
import { BOTTOM, LEFT, RIGHT, TOP, clamp, clipBox, computeArea, hitTestBox, shiftEdges } from "./geometry.js";

// In screen pixels.
const HIT_TOLERANCE = 6;
const MIN_DRAG_DISTANCE = 4;
const MIN_DRAWN_SIDE = 2;
const NUDGE_DISTANCE = 3;

const MARGIN_FRACTION = 0.02;
const MAX_ZOOM = 30;
const MIN_REGION_ZOOM = 2;
const REGION_PADDING_FRACTION = 0.15; // so that the view does not truncate an object at its edge
const CURSORS_BY_EDGES = {
  "": "move",
  [LEFT]: "ew-resize",
  [RIGHT]: "ew-resize",
  [TOP]: "ns-resize",
  [BOTTOM]: "ns-resize",
  [[LEFT, TOP]]: "nwse-resize",
  [[RIGHT, BOTTOM]]: "nwse-resize",
  [[RIGHT, TOP]]: "nesw-resize",
  [[LEFT, BOTTOM]]: "nesw-resize",
};

export class BoxEditor {
  boxes = [];
  selectedBox = null;
  nextLabel = ""; // the class of the next new box
  #isPrediction = false;
  #isSelectionNew = false;
  #imageSize = [1, 1];
  #viewport = { zoom: 1, center: [0, 0] };
  #drag = null;
  #canvas = getElement("canvas");

  /**
   * `onChange()` follows each edit of `boxes`, `onSelect()` each change of selection or class, `onViewChange()`
   * each zoom or pan, and `onClickImage(point)` a click on the image that selects no box.
   */
  constructor({ getClassColor, onChange, onSelect, onViewChange, onClickImage }) {
    Object.assign(this, { getClassColor, onChange, onSelect, onViewChange, onClickImage });
    this.#canvas.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    this.#canvas.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    this.#canvas.addEventListener("pointerup", () => this.#handlePointerUp());
    this.#canvas.addEventListener("pointercancel", () => this.#finishDrag());
    this.#canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    this.#canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    new ResizeObserver(() => this.#render()).observe(this.#canvas);
  }

  get isDragging() {
    return this.#drag !== null;
  }

  /** The box that `setLabel` relabels. A box that was just added is exempt: the user is choosing the next class. */
  get relabelTarget() {
    return this.#isSelectionNew ? null : this.selectedBox;
  }

  /** The integer corners of the visible part of the image with padding, or null below `MIN_REGION_ZOOM`. */
  get zoomedRegion() {
    if (this.#viewport.zoom < MIN_REGION_ZOOM) return null;
    const { x, y, width, height } = this.#canvas.getBoundingClientRect();
    const corners = [-REGION_PADDING_FRACTION, 1 + REGION_PADDING_FRACTION].flatMap((fraction) =>
      this.#getImagePoint({ clientX: x + fraction * width, clientY: y + fraction * height }),
    );
    return clipBox(corners.map(Math.round), this.#imageSize);
  }

  /** Display `imageElement`, a loaded SVG image of `imageSize` [width, height]. */
  setImage(imageElement, imageSize) {
    this.#imageSize = imageSize;
    getElement("image-layer").replaceChildren(imageElement);
    this.resetZoom();
  }

  setBoxes(boxes, isPrediction) {
    this.boxes = structuredClone(boxes);
    this.#isPrediction = isPrediction;
    this.#drag = null;
    this.selectBox(null);
  }

  selectBox(box, { isNew = false } = {}) {
    this.selectedBox = box ?? null;
    this.#isSelectionNew = isNew;
    this.#render();
    this.onSelect();
  }

  selectNextBox() {
    const nextIndex = (this.boxes.indexOf(this.selectedBox) + 1) % this.boxes.length;
    this.selectBox(this.boxes[nextIndex]);
  }

  setLabel(label) {
    this.nextLabel = label;
    const box = this.relabelTarget;
    if (box && box.label !== label) {
      box.label = label;
      this.#commitEdit();
    }
    this.onSelect();
  }

  addCenteredBox() {
    const halfSide = Math.min(...this.#imageSize) / 6 / this.#viewport.zoom;
    const [x, y] = this.#viewport.center;
    const corners = clipBox([x - halfSide, y - halfSide, x + halfSide, y + halfSide], this.#imageSize);
    this.addBox({ label: this.nextLabel, corners });
  }

  addBox(box) {
    this.boxes.push(box);
    this.selectBox(box, { isNew: true });
    this.#commitEdit();
  }

  setSelectedCorners(corners) {
    this.selectedBox.corners = corners;
    this.#commitEdit();
  }

  /** Replace `replacedBox` with `newBoxes` in one edit. */
  replaceBox(replacedBox, newBoxes) {
    this.boxes.push(...newBoxes);
    this.deleteBoxes([replacedBox]);
  }

  deleteBoxes(deletedBoxes) {
    this.boxes = this.boxes.filter((box) => !deletedBoxes.includes(box));
    this.selectBox(null);
    this.#commitEdit();
  }

  /** Move the selected box along `direction` [dx, dy], or only its right and bottom edges if `isResizing`. */
  nudgeBox(direction, isResizing) {
    const box = this.selectedBox;
    if (!box) return;
    const offset = direction.map((value) => value * NUDGE_DISTANCE * this.#screenPixel);
    this.setSelectedCorners(shiftEdges(box.corners, isResizing ? [RIGHT, BOTTOM] : [], offset, this.#imageSize));
  }

  resetZoom() {
    this.#setViewport(1, this.#imageSize.map((length) => length / 2));
  }

  #commitEdit() {
    this.#isPrediction = false;
    this.#render();
    this.onChange();
  }

  #render() {
    const screenPixel = this.#screenPixel;
    const largestFirst = this.boxes.toSorted((a, b) => computeArea(b) - computeArea(a));
    const shapes = largestFirst.flatMap((box) => this.#createBoxShapes(box, screenPixel));
    getElement("box-layer").replaceChildren(...shapes, ...this.#createHandles(screenPixel));
  }

  #createBoxShapes(box, screenPixel) {
    const [x1, y1, x2, y2] = box.corners;
    const color = this.getClassColor(box.label);
    const rectangle = createSvgElement("rect", {
      class: "box", x: x1, y: y1, width: x2 - x1, height: y2 - y1, stroke: color, fill: color,
    });
    rectangle.classList.toggle("prediction", this.#isPrediction);
    rectangle.classList.toggle("selected", box === this.selectedBox);
    const captionY = y1 > 20 * screenPixel ? y1 - 6 * screenPixel : y1 + 16 * screenPixel;
    const captionAttributes = {
      x: x1 + screenPixel, y: captionY, fill: color, "font-size": 13 * screenPixel, "stroke-width": 3.5 * screenPixel,
    };
    return [rectangle, createSvgElement("text", captionAttributes, box.label)];
  }

  #createHandles(screenPixel) {
    if (!this.selectedBox) return [];
    const [x1, y1, x2, y2] = this.selectedBox.corners;
    const positions = [[x1, y1], [x2, y1], [x1, y2], [x2, y2]];
    return positions.map(([cx, cy]) => createSvgElement("circle", { class: "handle", cx, cy, r: 5 * screenPixel }));
  }

  /** The length of one screen pixel, in image pixels. */
  get #screenPixel() {
    return 1 / this.#canvas.getScreenCTM().a;
  }

  #getImagePoint(event) {
    const screenToImage = this.#canvas.getScreenCTM().inverse();
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(screenToImage);
    return [point.x, point.y];
  }

  /** Return the `box` and `edges` under the pointer: the selected box's edges first, then the smallest box. */
  #hitTest(event) {
    if (event.shiftKey) return null;
    const point = this.#getImagePoint(event);
    const tolerance = HIT_TOLERANCE * this.#screenPixel;
    const hits = this.boxes
      .toSorted((a, b) => computeArea(a) - computeArea(b))
      .map((box) => ({ box, edges: hitTestBox(box.corners, point, tolerance) }))
      .filter((hit) => hit.edges);
    return hits.find((hit) => hit.box === this.selectedBox && hit.edges.length) ?? hits[0];
  }

  #handlePointerDown(event) {
    if (this.#drag) return;
    const start = this.#getImagePoint(event);
    this.#canvas.setPointerCapture(event.pointerId);
    if (event.button !== 0) {
      this.#drag = { start, isPanning: true };
      return;
    }
    const hit = this.#hitTest(event);
    if (hit) {
      this.#drag = { start, ...hit, startCorners: hit.box.corners };
    } else {
      const box = { label: this.nextLabel };
      this.#drag = { start, box, edges: [RIGHT, BOTTOM], startCorners: [...start, ...start], isDrawing: true };
    }
    this.selectBox(hit?.box);
  }

  #handlePointerMove(event) {
    const drag = this.#drag;
    if (!drag) {
      const hit = this.#hitTest(event);
      this.#canvas.style.cursor = hit ? CURSORS_BY_EDGES[hit.edges] : "";
      return;
    }
    const offset = this.#getImagePoint(event).map((value, axis) => value - drag.start[axis]);
    if (drag.isPanning) {
      this.#setViewport(this.#viewport.zoom, this.#viewport.center.map((value, axis) => value - offset[axis]));
      return;
    }
    if (!drag.hasMoved && Math.hypot(...offset) < MIN_DRAG_DISTANCE * this.#screenPixel) return;
    if (!drag.hasMoved && drag.isDrawing) this.boxes.push(drag.box);
    drag.hasMoved = true;
    drag.box.corners = shiftEdges(drag.startCorners, drag.edges, offset, this.#imageSize);
    this.#render();
  }

  #handlePointerUp() {
    const drag = this.#drag;
    this.#finishDrag();
    const isClick = drag?.isDrawing && !drag.hasMoved;
    if (isClick && drag.start.every((value, axis) => value >= 0 && value <= this.#imageSize[axis])) {
      this.onClickImage(drag.start);
    }
  }

  #finishDrag() {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag?.hasMoved) return;
    const [x1, y1, x2, y2] = drag.box.corners;
    // clipBox widens a zero-width drag to one image pixel.
    const minSide = Math.max(MIN_DRAWN_SIDE * this.#screenPixel, 1.01);
    if (drag.isDrawing && Math.min(x2 - x1, y2 - y1) < minSide) {
      this.boxes.pop();
      this.#render();
    } else {
      this.#commitEdit();
    }
  }

  #handleWheel(event) {
    event.preventDefault();
    const point = this.#getImagePoint(event);
    const zoom = clamp(this.#viewport.zoom * Math.exp(-event.deltaY / 400), 1, MAX_ZOOM);
    const scale = this.#viewport.zoom / zoom;
    this.#setViewport(zoom, this.#viewport.center.map((value, axis) => point[axis] + (value - point[axis]) * scale));
  }

  #setViewport(zoom, requestedCenter) {
    const halfSize = this.#imageSize.map((length) => length / zoom / 2);
    const center = requestedCenter.map((value, axis) => clamp(value, halfSize[axis], this.#imageSize[axis] - halfSize[axis]));
    const [halfWidth, halfHeight] = halfSize.map((length) => length * (1 + 2 * MARGIN_FRACTION));
    this.#viewport = { zoom, center };
    const viewBox = [center[0] - halfWidth, center[1] - halfHeight, 2 * halfWidth, 2 * halfHeight];
    this.#canvas.setAttribute("viewBox", viewBox.join(" "));
    this.#render();
    this.onViewChange();
  }
}
