"""A JPEG that lacks only its end marker. Pillow either refuses it, or accepts one that is half grey as well."""

import re

import simplejpeg

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN = re.compile(rb"\xff\xda\0(?:\x08\x01.{2}|\x0a\x02.{4}|\x0c\x03.{6}|\x0e\x04.{8})...", re.DOTALL)
_CHANNELS = {"Gray": 1, "CMYK": 4, "YCCK": 4}  # otherwise 3


def with_end_marker(content: bytes) -> bytes | None:
    """The completed content, if it is a JPEG that has all its pixels."""
    if not content.startswith(_START):
        return None
    try:
        channels = _CHANNELS.get(simplejpeg.decode_jpeg_header(content + _END)[2], 3)
        simplejpeg.decode_jpeg(content + _END, min_height=1, min_width=1, strict=True)
    except (ValueError, KeyError):
        return None
    # A progressive file that was cut between two scans is valid, but blurred. A thumbnail's scans do not count.
    scans = _SCAN.findall(content.rpartition(_END)[2])
    finished = sum(count * (last - first + 1) for _, _, _, _, count, *_, first, last, bits in scans if bits % 16 == 0)
    return content + _END if finished == 64 * channels else None
