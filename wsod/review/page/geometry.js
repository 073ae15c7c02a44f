// Box geometry in image pixels. `corners` is [x1, y1, x2, y2], and an edge is an index into it.

export const [LEFT, TOP, RIGHT, BOTTOM] = [0, 1, 2, 3];

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const computeArea = ({ corners: [x1, y1, x2, y2] }) => (x2 - x1) * (y2 - y1);

/** Return the edges within `tolerance` of `point`: two at a corner, none in the interior, null outside the box. */
export function hitTestBox(corners, point, tolerance) {
  const edges = [];
  for (const axis of [0, 1]) {
    const min = corners[axis];
    const max = corners[axis + 2];
    if (point[axis] < min - tolerance || point[axis] > max + tolerance) return null;
    // A small box keeps an interior by which it can be moved.
    const innerTolerance = Math.min(tolerance, (max - min) / 4);
    if (point[axis] <= min + innerTolerance) edges.push(axis);
    else if (point[axis] >= max - innerTolerance) edges.push(axis + 2);
  }
  return edges;
}

/** Shift `edges` by `offset` [dx, dy]. With no `edges`, translate the box as far as `imageSize` allows. */
export function shiftEdges(corners, edges, offset, imageSize) {
  const shiftedCorners = corners.map((value, edge) => {
    const axis = edge % 2;
    if (edges.length) return edges.includes(edge) ? value + offset[axis] : value;
    return value + clamp(offset[axis], -corners[axis], imageSize[axis] - corners[axis + 2]);
  });
  return clipBox(shiftedCorners, imageSize);
}

/** Order `corners` and clip them to `imageSize`, keeping each side at least one pixel long. */
export function clipBox(corners, imageSize) {
  const [[x1, x2], [y1, y2]] = imageSize.map((length, axis) => {
    const coordinates = [corners[axis], corners[axis + 2]];
    const min = clamp(Math.min(...coordinates), 0, length - 1);
    return [min, clamp(Math.max(...coordinates), min + 1, length)];
  });
  return [x1, y1, x2, y2].map((value) => Math.round(value * 100) / 100);
}
