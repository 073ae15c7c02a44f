"""ONNX Script functions that every exported detector uses: image resizing and box overlaps.

In all ONNX Script here, no operator may take both a literal and a constant input, or ONNX Runtime warns
when it loads the model.
"""

from onnxscript import BOOL, FLOAT, INT64, UINT8, script
from onnxscript import opset18 as op  # the first whose Resize can antialias

OPSET_VERSION = op.version


@script()
def resize_image(
    image: UINT8, scale: FLOAT, by_short_side: BOOL, max_side: FLOAT, stride: FLOAT
) -> tuple[FLOAT, FLOAT]:
    """Resize an image as `LazyViews.load_pixels` does.

    Args:
        image: (H, W, 3) RGB pixels.
        scale: The requested side in pixels.
        by_short_side: Whether `scale` applies to the short side, rather than the long side.
        max_side: The maximum long side in pixels.
        stride: The backbone's stride. Both sides are rounded to multiples of it.

    Returns:
        The resized (h, w, 3) pixels, and the (4,) factors that map a box from patches to pixels of `image`.
    """
    sides = op.Cast(op.Shape(image, end=2), to=FLOAT.dtype)
    long_side = op.ReduceMax(sides)
    reference_side = op.Where(by_short_side, op.ReduceMin(sides), long_side)
    factor = op.Min(scale / reference_side, max_side / long_side)
    grid_shape = op.Max(op.Round(sides * factor / stride), 1.0)
    batch = op.Cast(op.Unsqueeze(op.Transpose(image, perm=[2, 0, 1]), [0]), to=FLOAT.dtype)
    resized_sides = op.Cast(grid_shape * stride, to=INT64.dtype)
    # ONNX Runtime 1.32 can fail to load a Resize that has the attribute `axes`, so all four sizes are passed.
    resized_shape = op.Concat(op.Constant(value_ints=[1, 3]), resized_sides, axis=0)
    resized = op.Resize(
        batch, None, None, resized_shape, mode="cubic", cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
    )
    rounded = op.Round(op.Clip(resized, 0.0, 255.0))
    pixels = op.Transpose(op.Squeeze(rounded, [0]), perm=[1, 2, 0])
    return pixels, op.Gather(sides / grid_shape, [1, 0, 1, 0])


@script()
def box_area(boxes: FLOAT) -> FLOAT:
    """Return the (N,) areas of (N, 4) xyxy `boxes`."""
    return op.ReduceProd(boxes[:, 2:] - boxes[:, :2], [1], keepdims=0)


@script()
def box_iou(first: FLOAT, second: FLOAT) -> FLOAT:
    """Return the (N, M) IoU matrix of (N, 4) xyxy boxes `first` and (M, 4) boxes `second`."""
    x1, y1, x2, y2 = op.Split(first, axis=1, num_outputs=4)
    left, top, right, bottom = op.Split(op.Transpose(second), num_outputs=4)
    widths = op.Relu(op.Min(x2, right) - op.Max(x1, left))
    heights = op.Relu(op.Min(y2, bottom) - op.Max(y1, top))
    intersections = widths * heights
    unions = op.Unsqueeze(box_area(first), [1]) + (box_area(second) + 1e-9) - intersections
    return intersections / unions
