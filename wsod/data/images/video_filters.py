"""FFmpeg filter graphs that convert decoded video frames to the images that a player displays."""

import math
import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby
from typing import TYPE_CHECKING, cast

from PIL import Image

from wsod.data.images.bit_depth import convert_to_8_bit

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.filter import Graph

# Code points of ITU-T H.273.
TRANSFER_PQ = 16
TRANSFER_HLG = 18
PRIMARIES_BT709 = 1

MAX_VIDEO_BITS = 10  # deeper grayscale is sensor data, such as radiometric thermal video
DISPLAY_GAMMA = 2.2
HDR_HEADROOM_STOPS = 3  # above reference white
TONE_MAP_KNEE = 0.6  # linear light below this fraction of reference white is unchanged

# Expressions from the signal `val/maxval` to linear light, where 1 is reference white (ITU-R BT.2100 and
# BT.2408). PyAV's FFmpeg lacks the zscale filter, which usually does this step.
_PQ_ROOT = "pow(val/maxval,1/78.84375)"
PQ_TO_LINEAR = f"pow(max({_PQ_ROOT}-0.8359375,0)/(18.8515625-18.6875*{_PQ_ROOT}),1/0.1593017578125)*10000/203"
HLG_TO_LINEAR = (
    "if(lte(val/maxval,0.5),pow(val/maxval,2)/3,"
    "(exp((val/maxval-0.55991073)/0.17883277)+0.28466892)/12)/0.265"
)
HLG_SYSTEM_GAMMA = 1.2
BT2020_TO_BT709 = (
    "colorchannelmixer=rr=1.6605:rg=-0.5876:rb=-0.0728:gr=-0.1246:gg=1.1329:gb=-0.0083"
    ":br=-0.0182:bg=-0.1006:bb=1.1187"
)


class FrameRenderer:
    """Applies a stream's cropping, sample aspect ratio, color conversion and display matrix to its frames."""

    def __init__(self, stream: "VideoStream") -> None:
        """Read the container's cropping and sample aspect ratio from `stream`."""
        self._aspect_ratio = stream.sample_aspect_ratio or Fraction(1)
        self._cropping = stream.codec_context.coded_side_data.get("frame_cropping")
        self._graph_key: object = None
        self._graph: Graph | None = None

    def render(self, frame: "VideoFrame") -> Image.Image:
        """Convert the decoded `frame` to an upright 8-bit RGB image with square pixels."""
        filters = self._select_filters(frame)
        graph_key = (_describe_source(frame), filters)
        if self._graph is None or graph_key != self._graph_key:
            self._graph = _build_graph(frame, filters)
            self._graph_key = graph_key
        self._graph.push(frame)
        pixels = cast("VideoFrame", self._graph.pull()).to_ndarray()
        return convert_to_8_bit(pixels).convert("RGB") if pixels.ndim == 2 else Image.fromarray(pixels)

    def _select_filters(self, frame: "VideoFrame") -> list[str]:
        filters = _select_color_filters(frame)
        output_format = filters[-1]
        if self._cropping:
            top, bottom, left, right = struct.unpack("<4I", self._cropping)
            filters.append(f"crop=iw-{left + right}:ih-{top + bottom}:{left}:{top}")
        if self._aspect_ratio != 1:
            filters.append(f"scale=w='max(round(iw*{self._aspect_ratio}),1)':h=ih:flags=bicubic")
        if display_matrix := frame.side_data.get("DISPLAYMATRIX"):
            filters += _select_orientation_filters(bytes(display_matrix))  # type: ignore[call-overload]
        return [*filters, output_format]


def deinterlace_frames(frames: Iterable["VideoFrame"]) -> Iterator["VideoFrame"]:
    """Yield one progressive frame for each of `frames`, in order and with the same `time`."""
    for (is_interlaced, _), group in groupby(
        frames, lambda frame: (frame.interlaced_frame, _describe_source(frame))
    ):
        yield from _deinterlace_group(group) if is_interlaced else group  # noqa: B031 (one branch runs)


def _deinterlace_group(frames: Iterator["VideoFrame"]) -> Iterator["VideoFrame"]:
    current = next(frames)
    graph = _build_graph(current, ["bwdif=mode=send_frame"])
    graph.push(current)
    # The filter emits a frame once it has the following one, or the end of the stream (None).
    for following in chain(frames, [None]):
        graph.push(following)
        progressive = cast("VideoFrame", graph.pull())
        progressive.time_base = current.time_base
        progressive.pts = current.pts
        yield progressive
        current = following or current


def _select_color_filters(frame: "VideoFrame") -> list[str]:
    """The last filter sets the output pixel format. FFmpeg applies the frame's own YUV matrix and range."""
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > MAX_VIDEO_BITS:
        return ["format=gray16le"]
    if frame.color_trc not in (TRANSFER_PQ, TRANSFER_HLG):
        return ["format=rgb24"]
    is_pq = frame.color_trc == TRANSFER_PQ
    peak = 2**HDR_HEADROOM_STOPS
    exponent = (1 if is_pq else HLG_SYSTEM_GAMMA) / DISPLAY_GAMMA
    return [
        "format=gbrp16le",
        _format_lookup_filter(f"{PQ_TO_LINEAR if is_pq else HLG_TO_LINEAR}/{peak}"),
        "format=gbrpf32le",
        "null" if frame.color_primaries == PRIMARIES_BT709 else BT2020_TO_BT709,
        f"exposure={HDR_HEADROOM_STOPS}",
        f"tonemap=mobius:param={TONE_MAP_KNEE}:peak={peak}:desat=0",
        "format=gbrp16le",
        _format_lookup_filter(f"pow(val/maxval,{exponent})"),
        "format=rgb24",
    ]


def _format_lookup_filter(expression: str) -> str:
    return "lutrgb=" + ":".join(f"{channel}='maxval*min({expression},1)'" for channel in "rgb")


def _select_orientation_filters(display_matrix: bytes) -> list[str]:
    """The matrix maps (x, y) to (a x + c y, b x + d y), as in ISO/IEC 14496-12."""
    a, b, _, c, d, *_ = struct.unpack("9i", display_matrix)
    angle = math.degrees(math.atan2(b, a))
    if 1 < angle % 90 < 89:
        return [f"rotate={math.radians(angle)}"]
    is_transposed = abs(b) > abs(a)
    enabled = {
        "transpose=cclock_flip": is_transposed,
        "hflip": (c if is_transposed else a) < 0,
        "vflip": (b if is_transposed else d) < 0,
    }
    return [name for name, is_enabled in enabled.items() if is_enabled]


def _describe_source(frame: "VideoFrame") -> str:
    return (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={frame.time_base}"
        f":colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
    )


def _build_graph(frame: "VideoFrame", filters: list[str]) -> "Graph":
    from av.filter import Graph

    graph = Graph()
    nodes = [graph.add("buffer", _describe_source(frame))]
    for description in [*filters, "buffersink"]:
        name, _, arguments = description.partition("=")
        nodes.append(graph.add(name, arguments or None))
    graph.link_nodes(*nodes).configure()
    return graph
