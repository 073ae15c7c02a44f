import av
import numpy as np
import pytest

from tests.videos import FRAMES, write_video
from wsod.data.images import video
from wsod.data.images.video import UnreadableVideoError, Video


def decode_frame_indices(frames):
    return [round(np.asarray(frame.image)[:8, :8].mean() / 8) for frame in frames]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mts"])
def test_video_yields_every_nth_frame_with_index_and_time(tmp_path, name):
    clip = Video(write_video(tmp_path / name), every=7)
    frames = list(clip)
    clip.check_complete()
    assert decode_frame_indices(frames) == [frame.frame_index for frame in frames] == [0, 7, 14, 21, 28]
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.7, 1.4, 2.1, 2.8]) and len(clip) == 5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_video_yields_its_first_frames_and_then_raises(tmp_path, name):
    path = write_video(tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])
    clip = Video(path)
    indices = decode_frame_indices(clip)
    assert indices == list(range(len(indices))) and FRAMES / 3 < len(indices) < FRAMES
    with pytest.raises(UnreadableVideoError, match=f"damaged at frame {len(indices)}"):
        clip.check_complete()


def test_check_complete_detects_corruption_mid_file(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 6000] = bytes(6000)
    path.write_bytes(content)
    clip = Video(path)
    assert len(list(clip)) < FRAMES
    with pytest.raises(UnreadableVideoError, match="damaged at frame"):
        clip.check_complete()


@pytest.mark.parametrize("content", ["", "not a video", "ffconcat version 1.0\nfile real.mp4\n"])
def test_video_rejects_other_content_and_playlists(tmp_path, content):
    write_video(tmp_path / "real.mp4")
    (tmp_path / "a.mp4").write_text(content)
    with pytest.raises(UnreadableVideoError, match="a.mp4 cannot be read as a video"):
        Video(tmp_path / "a.mp4")


def test_video_rejects_too_many_frames_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 10)
    path = write_video(tmp_path / "a.mkv")
    with pytest.raises(UnreadableVideoError, match="the limit is 10. Take fewer with --every 3"):
        Video(path)
    assert len(Video(path, every=3)) == 10


def test_video_applies_the_display_matrix(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    content = path.read_bytes()
    unit = 1 << 16  # 1.0 in 16.16 fixed point
    matrix_offset = content.index(b"tkhd") + 44
    clockwise = np.array([0, unit, 0, -unit, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(content[:matrix_offset] + clockwise + content[matrix_offset + len(clockwise) :])
    with av.open(path) as container:
        stored = next(container.decode(video=0)).to_ndarray(format="rgb24")
    np.testing.assert_array_equal(next(iter(Video(path))).image, np.rot90(stored, -1))
