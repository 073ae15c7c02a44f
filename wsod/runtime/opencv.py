"""Access to the opencv-contrib modules."""

from typing import Any

import cv2

from wsod.errors import WsodError


def require_ximgproc() -> Any:
    """Return `cv2.ximgproc`, or raise `WsodError` with the command that installs it."""
    if not hasattr(cv2, "ximgproc"):
        raise WsodError(
            "cv2.ximgproc is missing, as happens when opencv-python is installed over the contrib wheel. "
            "Run: pip install --force-reinstall opencv-contrib-python-headless"
        )
    return cv2.ximgproc
