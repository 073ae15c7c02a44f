"""A pretrained promptable segmenter, and the proposals that it makes.

model.py wraps SAM 2, prompts.py chooses its prompts, masks.py post-processes its masks, and segments.py is
the proposer.
"""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wsod.errors import WsodError
from wsod.runtime.devices import Device
from wsod.runtime.hub import download_hub_file
from wsod.stages.base import ModelNode
from wsod.stages.inputs import Job

if TYPE_CHECKING:
    from wsod.stages.proposals.segmenter.model import PromptableSegmenter

REPOSITORY = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
MODEL_FILES = ("config.json", "model.safetensors")


class Segmenter(ModelNode["PromptableSegmenter"]):
    """SAM 2.1 tiny (Ravi et al., 2024). It was trained on masks, which the run's supervision states."""

    output_type = "segmenter"
    path_settings = ("weights",)
    trained_on_masks = True

    size: Annotated[int, Field(ge=256, le=1024, multiple_of=256)] = 512
    """The side, in pixels, of the square to which images are resized. Masks have a quarter of that side."""
    weights: Path | None = None
    """A directory with a SAM 2 model's config.json and model.safetensors. If null, they are downloaded."""

    def source_files(self, name: str) -> dict[Path, str]:
        require_transformers()
        if self.weights is None:
            return {_fetch_model_file(name, filename): REVISION for filename in MODEL_FILES}
        paths = [self.weights / filename for filename in MODEL_FILES]
        if not all(path.is_file() for path in paths):
            raise WsodError(
                f"nodes.{name}.weights: {self.weights} must be a directory with {' and '.join(MODEL_FILES)}."
            )
        return dict.fromkeys(paths, "local file")

    def build(self, job: Job, folder: Path) -> None:
        from wsod.stages.proposals.segmenter.model import save_segmenter

        config_path, weights_path = job.source_files
        save_segmenter(config_path, weights_path, self.size, folder)

    def load(self, folder: Path, device: Device) -> PromptableSegmenter:
        from wsod.stages.proposals.segmenter.model import load_segmenter

        return load_segmenter(folder, device)


def require_transformers() -> None:
    """Raise a `WsodError` unless the optional dependency of the segmenter is installed."""
    if find_spec("transformers") is None:
        raise WsodError("a node of kind 'segmenter' needs transformers. Run: pip install transformers")


def _fetch_model_file(node_name: str, filename: str) -> Path:
    try:
        # With a commit hash as the revision, a cached file is returned without a request.
        return download_hub_file(REPOSITORY, filename, REVISION)
    except Exception as error:  # The client's exceptions share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise WsodError(
            f"nodes.{node_name}: {REPOSITORY} could not be downloaded: {reason} "
            f"Without a network, set nodes.{node_name}.weights to a local directory."
        ) from None
