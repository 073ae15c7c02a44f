"""Frames have the geometry, colors and times that a player displays."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from wsod.data.images.video import Video, is_video, open_video_writer

RED = (220, 30, 30)
GREEN = (60, 120, 60)
SCENE = np.full((64, 96, 3), GREEN, np.uint8)
SCENE[:32, :32] = RED
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
BT2020_LUMA = (0.2627, 0.6780, 0.0593)


def encode_video(path, frames, codec="libx264", options=None, rate=10, **settings):
    frames = [av.VideoFrame.from_ndarray(item) if isinstance(item, np.ndarray) else item for item in frames]
    settings = {"width": frames[0].width, "height": frames[0].height, "pix_fmt": "yuv420p", **settings}
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options or {})
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path


def read_frames(path, every=1):
    video = Video(path, every)
    frames = list(video)
    video.check_complete()
    return frames


def read_pixels(path):
    return np.asarray(read_frames(path)[0].image, int)


def set_display_matrix(path, a, b, c, d):
    content = bytearray(path.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 36] = struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    path.write_bytes(content)


def make_yuv_frame(signal, luma_weights, is_full_range=False):
    luma = signal @ luma_weights
    blue = (signal[..., 2] - luma) / (2 - 2 * luma_weights[2])
    red = (signal[..., 0] - luma) / (2 - 2 * luma_weights[0])
    luma_codes = 1023 * luma if is_full_range else 64 + 876 * luma
    chroma_scale = 1023 if is_full_range else 896
    frame = av.VideoFrame(*luma.shape[::-1], "yuv444p10le")
    planes = [luma_codes, 512 + chroma_scale * blue, 512 + chroma_scale * red]
    for plane, codes in zip(frame.planes, planes, strict=True):
        padded = np.zeros((plane.height, plane.line_size // 2), "<u2")
        padded[:, : plane.width] = codes.round()
        plane.update(padded.tobytes())
    return frame


def encode_pq(light):
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(light):
    display_light = light * 0.203
    scene_light = display_light / (display_light @ BT2020_LUMA)[..., None] ** (0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene_light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), logarithmic)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((1, 0, 0, 1), SCENE),
        ((-1, 0, 0, 1), SCENE[:, ::-1]),
        ((1, 0, 0, -1), SCENE[::-1]),
        ((-1, 0, 0, -1), np.rot90(SCENE, 2)),
        ((0, 1, -1, 0), np.rot90(SCENE, -1)),
        ((0, -1, 1, 0), np.rot90(SCENE)),
        ((0, 1, 1, 0), SCENE.swapaxes(0, 1)),
        ((0, -1, -1, 0), np.rot90(SCENE, 2).swapaxes(0, 1)),
    ],
)
def test_video_applies_display_matrix(tmp_path, matrix, expected):
    path = encode_video(tmp_path / "a.mp4", [SCENE] * 2)
    set_display_matrix(path, *matrix)
    assert np.abs(read_pixels(path) - expected).mean() < 4


def test_video_applies_sample_aspect_ratio_before_rotation(tmp_path):
    path = encode_video(tmp_path / "a.mp4", [SCENE[:, ::2].copy()] * 2, sample_aspect_ratio=Fraction(2))
    assert np.abs(read_pixels(path) - SCENE).mean() < 4
    set_display_matrix(path, 0, 1, -1, 0)
    assert np.abs(read_pixels(path) - np.rot90(SCENE, -1)).mean() < 4


def test_video_applies_container_cropping(tmp_path):
    path = encode_video(tmp_path / "a.mp4", [SCENE] * 2)
    content = bytearray(path.read_bytes())
    clean_aperture = struct.pack(">I4s8i", 40, b"clap", 80, 1, 56, 1, 8, 1, 4, 1)
    insertion_index = content.rindex(b"avcC") - 4
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.rindex(parent) - 4
        struct.pack_into(">I", content, start, int.from_bytes(content[start : start + 4]) + 40)
    content[insertion_index:insertion_index] = clean_aperture
    path.write_bytes(content)
    assert np.abs(read_pixels(path) - SCENE[8:, 16:]).mean() < 4


def test_video_deinterlaces_and_keeps_frame_count_and_times(tmp_path):
    frames = np.zeros((5, 64, 96, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[0::2, 16 * index : 16 * index + 8] = 255
        frame[1::2, 16 * index + 8 : 16 * index + 16] = 255
    path = encode_video(tmp_path / "a.mkv", frames, options={"x264-params": "tff=1", "crf": "5"})
    decoded = read_frames(path, every=2)
    assert [(frame.frame_index, frame.seconds) for frame in decoded] == [(0, 0), (2, 0.2), (4, 0.4)]
    row_differences = np.diff(np.asarray(decoded[1].image, int), axis=0)
    assert np.abs(row_differences).mean() < 5  # 42 with combing


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("colorspace", "luma_weights"),
    [(1, (0.2126, 0.7152, 0.0722)), (6, (0.299, 0.587, 0.114)), (9, BT2020_LUMA)],
)
def test_video_applies_color_matrix_and_range(tmp_path, colorspace, luma_weights, is_full_range):
    frame = make_yuv_frame(SCENE / 255, luma_weights, is_full_range)
    color = {"colorspace": colorspace, "color_range": 1 + is_full_range}
    path = encode_video(tmp_path / "a.mkv", [frame], "ffv1", pix_fmt="yuv444p10le", **color)
    assert np.abs(read_pixels(path) - SCENE).max() <= 2


@pytest.mark.parametrize(("transfer", "encode_light"), [(16, encode_pq), (18, encode_hlg)])
def test_video_tone_maps_hdr_and_keeps_highlights(tmp_path, transfer, encode_light):
    light = (SCENE / 255) ** 2.2 @ BT709_TO_BT2020.T
    light[-1, :3] = np.array([1, 2, 4])[:, None]  # multiples of reference white
    frame = make_yuv_frame(encode_light(light), BT2020_LUMA)
    color = {"color_primaries": 9, "color_trc": transfer, "colorspace": 9, "color_range": 1}
    pixels = read_pixels(encode_video(tmp_path / "a.mkv", [frame], "ffv1", pix_fmt="yuv444p10le", **color))
    assert np.abs(pixels - SCENE)[:-1].max() <= 12
    assert 215 < pixels[-1, 0, 0] < pixels[-1, 1, 0] < pixels[-1, 2, 0]


def test_video_stretches_16_bit_grayscale(tmp_path):
    frame = av.VideoFrame.from_ndarray(SCENE[..., 0].astype(np.uint16) + 29_000, "gray16le")
    pixels = read_pixels(encode_video(tmp_path / "a.mkv", [frame], "ffv1", pix_fmt="gray16le"))
    assert pixels[0, 0].tolist() == [255] * 3
    assert pixels[-1, -1].tolist() == [0] * 3


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", "libx264") for suffix in ("ts", "m2ts", "3gp", "flv", "avi")),
        *((f"a.{suffix}", "mpeg2video") for suffix in ("vob", "mxf", "m2v")),
        ("a.ASF", "wmv2"),
    ],
)
def test_video_reads_other_containers_with_increasing_times(tmp_path, name, codec):
    path = encode_video(tmp_path / name, [SCENE] * 6, codec, rate=25)
    assert is_video(path)
    assert [frame.seconds for frame in read_frames(path)] == [0, 0.04, 0.08, 0.12, 0.16, 0.2]


def test_video_with_8_khz_audio_is_complete(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        video_stream = container.add_stream("libx264", 60, width=96, height=64)
        audio_stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        silence.pts = 0
        container.mux(audio_stream.encode(silence) + audio_stream.encode())
        for frame in [*(av.VideoFrame.from_ndarray(SCENE) for _ in range(60)), None]:
            container.mux(video_stream.encode(frame))
    assert len(read_frames(tmp_path / "a.mkv")) == 60


def test_video_writer_keeps_frame_times_and_colors(tmp_path):
    times = [0, 0.1, 0.233, 3, 6]
    with open_video_writer(tmp_path / "a.mp4", Fraction(10)) as write_frame:
        for seconds in times:
            write_frame(Image.fromarray(SCENE), seconds)
    assert [frame.seconds for frame in read_frames(tmp_path / "a.mp4")] == times
    assert np.abs(read_pixels(tmp_path / "a.mp4") - SCENE).mean() < 4
    with av.open(tmp_path / "a.mp4") as container:
        assert container.duration / av.time_base == pytest.approx(6.1, abs=0.01)
