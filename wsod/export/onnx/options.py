"""The options of an ONNX export."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from wsod.errors import WsodError
from wsod.geometry import Size

Precision = Literal["float32", "float16", "int8"]
MIN_INPUT_SIDE = 32
MAX_INPUT_SIDE = 4096


@dataclass(frozen=True)
class OnnxOptions:
    """See `export_run` for the meaning of each option. Invalid values raise `WsodError`."""

    imgsz: int | str | None = None
    batch: int = 1
    precision: Precision = "float32"
    check: bool = True

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise WsodError(f"--precision {self.precision}: use one of {', '.join(get_args(Precision))}.")
        if not isinstance(self.batch, int) or self.batch < 1:
            raise WsodError(f"--batch {self.batch} is invalid: it must be an integer of at least 1.")
        if self.batch > 1 and self.imgsz is None:
            raise WsodError(f"--batch {self.batch} needs --imgsz: without it, the file takes one image.")
        self.resolve_input_size(MIN_INPUT_SIDE)

    def resolve_input_size(self, recommended_side: int) -> Size | None:
        """Return the fixed input's size, which for "auto" is `recommended_side` squared, or None for any."""
        if self.imgsz is None:
            return None
        if self.imgsz == "auto":
            return recommended_side, recommended_side
        match = re.fullmatch(r"(\d+)(?:[xX](\d+))?", str(self.imgsz))
        size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not all(MIN_INPUT_SIDE <= side <= MAX_INPUT_SIDE for side in size):
            raise WsodError(
                f"--imgsz {self.imgsz} is invalid: use auto, N or WIDTHxHEIGHT, with sides from "
                f"{MIN_INPUT_SIDE} to {MAX_INPUT_SIDE:,} pixels."
            )
        return size
