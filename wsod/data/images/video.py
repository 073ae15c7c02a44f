"""Read a video's frames as a player displays them, and write annotated videos."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from wsod.data.images.video_filters import FrameRenderer, deinterlace_frames
from wsod.data.images.video_suffixes import VIDEO_SUFFIXES
from wsod.data.output_files import write_tracked_file
from wsod.errors import WsodError

if TYPE_CHECKING:
    import pandas as pd
    from av import VideoFrame, VideoStream
    from av.container import InputContainer, OutputContainer

# Playlist formats are excluded: under a video's suffix, one would make FFmpeg open whatever it lists.
ALLOWED_DEMUXERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv"
MAX_FRAMES = 1_000_000  # selected from one video
MAX_SIDE = 8192
END_TOLERANCE_PACKETS = 3  # of video and of audio, by which an intact file may end before its stated duration
DEFAULT_FRAME_RATE = Fraction(25)
ENCODER_OPTIONS = {"preset": "veryfast", "bf": "0"}  # B-frames distort an MP4's duration at a variable rate
OUTPUT_TIME_BASE = Fraction(1, 1000)
COLORSPACE_BT601 = 6  # ITU-T H.273


class VideoFrameRecord(NamedTuple):
    frame_index: int  # from 0
    seconds: float  # since the first frame
    image: Image.Image  # as displayed


class UnreadableVideoError(WsodError):
    found: "pd.DataFrame | None" = None  # the detections of `Detector` in the frames before the damage


def is_video(path: Path) -> bool:
    """Return whether `path` has a video's suffix."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def check_stride(every: int) -> None:
    """Raise `WsodError` unless one frame in `every` can be selected."""
    if every < 1:
        raise WsodError(f"every={every} is invalid: it must be an integer of at least 1.")


class Video:
    """An iterable of frames. Iteration stops where the file is damaged, and `check_complete` then raises."""

    def __init__(self, path: Path, every: int = 1) -> None:
        """Index the video at `path`, from which one frame in `every` is selected."""
        check_stride(every)
        self.path = path
        self.name = path.name
        self._stride = every
        self._decoded_count = 0
        self._damage: str | None = None
        with self._open_stream() as (container, stream):
            self._source_rate = stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE
            self.frame_rate = self._source_rate / every
            self._frame_count = stream.frames  # 0 if the header does not state it
            self._check_limits(stream)
            self._scan_packets(container, stream)
            self._check_limits(stream)

    def __len__(self) -> int:
        return math.ceil(self._frame_count / self._stride)

    def __iter__(self) -> Iterator[VideoFrameRecord]:
        with self._open_stream() as (container, stream):
            renderer = FrameRenderer(stream)
            for index, frame in enumerate(deinterlace_frames(self._decode_frames(container, stream))):
                if index % self._stride == 0:
                    yield VideoFrameRecord(index, round(frame.time or 0.0, 3), renderer.render(frame))
                self._decoded_count = index + 1

    def check_complete(self) -> None:
        """Raise `UnreadableVideoError` if the iteration ended at damage, or gave no frame."""
        if self._damage or not self._decoded_count:
            cause = self._damage or "it has no frames"
            message = f"{self.path} is damaged at frame {self._decoded_count:,}: {cause}."
            if self._decoded_count:
                message += " The frames before that are kept."
            raise UnreadableVideoError(message)

    @contextmanager
    def _open_stream(self) -> Iterator[tuple["InputContainer", "VideoStream"]]:
        import av

        options = {"format_whitelist": ALLOWED_DEMUXERS, "protocol_whitelist": "file"}
        try:
            with av.open(str(self.path.absolute()), options=options) as container:
                # PyAV generates missing timestamps by default, which are out of order in AVI with B-frames.
                container.flags &= ~av.container.Flags.gen_pts.value
                cover_art = av.stream.Disposition.attached_pic
                streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
                if not streams or not streams[0].codec_context:
                    raise UnreadableVideoError(f"{self.path} holds no video that can be decoded.")
                yield container, streams[0]
        except av.FFmpegError as error:
            raise UnreadableVideoError(
                f"{self.path} cannot be read as a video: {str(error.strerror).lower()}."
            ) from None

    def _decode_frames(self, container: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
        """Yield the frames before any damage, with timestamps that increase from 0."""
        import av

        time_base = stream.time_base or OUTPUT_TIME_BASE
        interval = max(round(1 / self._source_rate / time_base), 1)
        previous_pts = -interval
        offset = None
        try:
            for frame in container.decode(stream):
                if frame.is_corrupt:
                    self._damage = "a frame is incomplete"
                    return
                pts = previous_pts + interval
                if (timestamp := frame.best_effort_timestamp) is not None:
                    # Timestamps restart where recordings were concatenated.
                    if offset is None or timestamp + offset < previous_pts:
                        offset = pts - timestamp
                    pts = timestamp + offset
                frame.time_base = time_base
                frame.pts = previous_pts = pts
                yield frame
        except av.FFmpegError as error:
            self._damage = self._damage or str(error.strerror).lower()

    def _scan_packets(self, container: "InputContainer", stream: "VideoStream") -> None:
        """Count the frames without decoding, and detect truncation from the duration in the header."""
        import av

        packet_count = 0
        end_seconds = 0.0
        audio_packet_seconds = 0.0
        try:
            for packet in container.demux():
                packet_count += bool(packet.size and packet.stream_index == stream.index)
                if packet.is_corrupt and packet.stream_index == stream.index:
                    self._damage = "some of its data is missing"
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    duration = float((packet.duration or 0) * packet.time_base)
                    end_seconds = max(end_seconds, float(timestamp * packet.time_base) + duration)
                    if packet.stream is not None and packet.stream.type == "audio":
                        audio_packet_seconds = max(audio_packet_seconds, duration)
        except av.FFmpegError as error:
            self._damage = str(error.strerror).lower()
        stated_seconds = (container.duration or 0) / av.time_base
        if packet_count < stream.frames:
            stated_seconds = max(stated_seconds, float(stream.frames / self._source_rate))
        # The stated duration includes the audio encoder's delay, which is long at a low sample rate.
        tolerance = END_TOLERANCE_PACKETS * (1 / self._source_rate + audio_packet_seconds)
        if end_seconds < stated_seconds - tolerance:
            self._damage = f"it ends after {end_seconds:.1f} of its {stated_seconds:.1f} seconds"
        self._frame_count = packet_count

    def _check_limits(self, stream: "VideoStream") -> None:
        width = round(stream.codec_context.width * max(stream.sample_aspect_ratio or 1, 1))
        height = stream.codec_context.height
        if max(width, height) > MAX_SIDE:
            raise UnreadableVideoError(
                f"{self.path} is {width} × {height} pixels, and the limit is {MAX_SIDE:,} a side."
            )
        if len(self) > MAX_FRAMES:
            raise UnreadableVideoError(
                f"{self.path} has {self._frame_count:,} frames, and the limit is {MAX_FRAMES:,}. "
                f"Take fewer with --every {math.ceil(self._frame_count / MAX_FRAMES)}."
            )


@contextmanager
def open_video_writer(path: Path, rate: Fraction) -> Iterator[Callable[[Image.Image, float], None]]:
    """Write an H.264 MP4 file. If the block raises, the frames written so far are kept.

    Args:
        path: The output file. It is not created if no frame is written.
        rate: The nominal frames per second, which sets the duration of the last frame.

    Yields:
        A function that appends an RGB image, given its presentation time in seconds.
    """
    import av

    with ExitStack() as stack:
        container: OutputContainer | None = None
        previous_pts = -1

        def write_frame(image: Image.Image, seconds: float) -> None:
            nonlocal container, previous_pts
            if container is None:
                container = stack.enter_context(
                    av.open(str(stack.enter_context(write_tracked_file(path))), "w", "mp4")
                )
                _add_h264_stream(container, image, rate)
            frame = av.VideoFrame.from_image(image)
            frame.time_base = OUTPUT_TIME_BASE
            frame.pts = previous_pts = max(round(seconds / OUTPUT_TIME_BASE), previous_pts + 1)
            container.mux(container.streams.video[0].encode(frame))

        try:
            yield write_frame
        finally:
            if container:
                container.mux(container.streams.video[0].encode())
                stack.close()


def _add_h264_stream(container: "OutputContainer", image: Image.Image, rate: Fraction) -> None:
    width, height = (side + side % 2 for side in image.size)  # 4:2:0 chroma requires even sides
    stream = container.add_stream("libx264", rate.limit_denominator(1001), ENCODER_OPTIONS)
    stream.codec_context.width = width
    stream.codec_context.height = height
    stream.codec_context.time_base = OUTPUT_TIME_BASE
    stream.codec_context.colorspace = COLORSPACE_BT601  # untagged, players assume BT.709 for HD
