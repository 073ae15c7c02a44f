"""Remove the metadata from a JPEG without re-encoding it (ITU-T T.81, annex B)."""

import re

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = 0xD9
START_OF_SCAN = 0xDA
APP0 = 0xE0
APP2 = 0xE2
APP14 = 0xEE
JFIF_FIELDS_LENGTH = 12  # up to the thumbnail's size
ADOBE_FIELDS_LENGTH = 12
# In entropy-coded data, FF 00 is an escaped byte and FF D0 to FF D7 are restart markers.
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


def strip_jpeg_metadata(content: bytes) -> bytes:
    """Return the JPEG `content` with only the segments that determine its pixels and their colors.

    EXIF, XMP, IPTC, comments, thumbnails, and whatever follows the first image are removed.

    Raises:
        ValueError: If `content` has no end-of-image marker.
    """
    parts = [START_OF_IMAGE]
    position = len(START_OF_IMAGE)
    is_in_scan = False
    while match := MARKER.search(content, position):
        if is_in_scan:
            parts.append(content[position : match.start()])
        marker = match[0]
        if marker[1] == END_OF_IMAGE:
            return b"".join([*parts, marker])
        length_end = match.end() + 2
        position = match.end() + int.from_bytes(content[match.end() : length_end])
        payload = _filter_payload(marker[1], content[length_end:position])
        if payload is not None:
            parts += [marker, (len(payload) + 2).to_bytes(2), payload]
        is_in_scan = marker[1] == START_OF_SCAN
    raise ValueError("the JPEG has no end-of-image marker")


def _filter_payload(marker_code: int, payload: bytes) -> bytes | None:
    """Return the part of a segment's `payload` to keep, or None to remove the segment."""
    if marker_code < APP0:
        return payload
    if marker_code == APP0 and payload.startswith(b"JFIF\0"):
        return payload[:JFIF_FIELDS_LENGTH] + bytes(2)
    if marker_code == APP2 and payload.startswith(b"ICC_PROFILE\0"):
        return payload
    if marker_code == APP14 and payload.startswith(b"Adobe"):  # it states the color transform
        return payload[:ADOBE_FIELDS_LENGTH]
    return None
