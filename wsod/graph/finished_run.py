"""Open the artifacts of a finished run."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from PIL import Image

from wsod.artifacts.digests import compute_file_digest
from wsod.artifacts.directories import BOX_TABLE_FILE, ZARR_STORE, read_json
from wsod.artifacts.links import find_link_source
from wsod.artifacts.locks import is_run_active
from wsod.artifacts.migrations import (
    get_class_thresholds,
    read_images_table,
    read_metrics,
    read_model_description,
)
from wsod.artifacts.run_record import HISTORY_DIRECTORY, RUN_FILE, RunRecord
from wsod.artifacts.shards import ShardReaders, read_shard_index
from wsod.config.schema import CACHE_DIRECTORY
from wsod.data.images.decoding import LazyImage, load_image
from wsod.data.images.metadata import read_image_metadata
from wsod.errors import WsodError, suggest_closest
from wsod.geometry import canvas_size
from wsod.values import EdgeMap, FeatureMap


class Run:
    """A finished run: its settings, metrics, tables and cached per-image values.

    Args:
        run_dir: The run directory, `OUT/NAME`.

    Raises:
        WsodError: The directory holds no run, or an unfinished one.
    """

    def __init__(self, run_dir: str | PathLike[str]) -> None:
        self.directory = Path(run_dir)
        record = RunRecord.read(self.directory)
        if not record.finished:
            raise WsodError(f"{self.directory} is not a finished run: {self._explain_unfinished()}")
        self.output_types = record.nodes
        self.seconds = record.seconds
        self._artifacts = record.artifacts
        self._readers = ShardReaders()
        self._shard_positions: dict[str, dict[str, tuple[Path, int]]] = {}

    def _explain_unfinished(self) -> str:
        if is_run_active(self.directory.resolve().parent / CACHE_DIRECTORY):
            return "a run is in progress. Wait for it to end."
        if not (self.directory / RUN_FILE).is_file():
            return f"it has no {RUN_FILE}."
        return "only a part of it is up to date. Run it again."

    @cached_property
    def config(self) -> dict[str, Any]:
        """The contents of config.yaml: every setting, resolved."""
        return yaml.safe_load((self.directory / "config.yaml").read_bytes())

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        return read_metrics(self.directory)

    @cached_property
    def threshold(self) -> float:
        """The default minimum score of a detection."""
        return read_model_description(self.directory / "model")["threshold"]

    @cached_property
    def class_thresholds(self) -> dict[str, float]:
        """The default minimum score of each class's detections, by class name."""
        return get_class_thresholds(read_model_description(self.directory / "model"))

    @cached_property
    def classes(self) -> list[str]:
        """The class names, in the order of their ids."""
        return read_model_description(self.directory / "model")["classes"]

    @cached_property
    def images(self) -> pd.DataFrame:
        """The `images` table, indexed by image id."""
        table = read_images_table(self.directory).to_pandas()
        return table.set_index("image_id", drop=False).rename_axis(None)

    def table(self, name: str, image_id: str | None = None) -> pd.DataFrame:
        """Read a table of the run.

        Args:
            name: `tags`, `truth`, `p1`, `detections` or the name of any other table.
            image_id: The image whose rows to return, or None for all rows.
        """
        paths = self.find_tables()
        if name not in paths:
            raise WsodError(f"{self.directory} has no table '{name}'. {suggest_closest(name, paths)}")
        if image_id is None:
            return pd.read_parquet(paths[name])
        record = self.get_image_record(image_id)
        if self.output_types.get(name) == "windows":  # shared by all images whose canvas has the same size
            long_side = self.config["nodes"][name]["size"]
            width, height = canvas_size((record["width"], record["height"]), long_side)
            return pd.read_parquet(paths[name], filters=[("width", "==", width), ("height", "==", height)])
        return pd.read_parquet(paths[name], filters=[("image_id", "==", image_id)])

    def find_tables(self) -> dict[str, Path]:
        """Return the path of each table, by the name that `table` takes."""
        paths = set(self.directory.glob("*.parquet"))
        for pattern in ("[!.]*/*.parquet", "[!.]*/*/*.parquet"):  # tables that are directories of files
            paths.update(file.parent for file in self.directory.glob(pattern))
        paths = {path for path in paths if not path.is_relative_to(self.directory / HISTORY_DIRECTORY)}
        return {path.relative_to(self.directory).with_suffix("").as_posix(): path for path in paths}

    def get_image_record(self, image_id: str) -> pd.Series:
        """Return the row of `image_id` in the `images` table."""
        if image_id not in self.images.index:
            suggestion = suggest_closest(image_id, self.images.index)
            raise WsodError(f"the run has no image '{image_id}'. {suggestion}")
        return self.images.loc[image_id]

    def image(self, image_id: str) -> Image.Image:
        """Decode the image `image_id` as upright RGB. One that has changed since the run is refused."""
        self.open_image(image_id)
        return load_image(Path(self.get_image_record(image_id)["path"]))

    def open_image(self, image_id: str) -> LazyImage:
        """Open the image `image_id` without decoding it. One that has changed since the run is refused."""
        record = self.get_image_record(image_id)
        path = Path(record["path"])
        image = LazyImage(path)
        if image.size != (record["width"], record["height"]):
            raise WsodError(
                f"{path} was {record['width']} × {record['height']} pixels in the run, and is now "
                f"{image.size[0]} × {image.size[1]}, so its boxes do not fit it. Run it again."
            )
        has_new_bytes = record["digest"] and compute_file_digest(path) != record["digest"]
        if has_new_bytes and read_image_metadata(path).pixel_digest != record["pixel_digest"]:
            raise WsodError(f"{path} has changed since the run, so its boxes do not fit it. Run it again.")
        return image

    picture = open_image  # its released name

    def edges(self, image_id: str) -> EdgeMap:
        """Return the edge map of `image_id`."""
        return self.stored("edges", image_id)

    def features(self, image_id: str) -> list[FeatureMap]:
        """Return the feature maps of `image_id`, one for each scale and flip."""
        return self.stored("features", image_id)

    def stored(self, node: str, image_id: str) -> Any:
        """Return the cached features, edge map or proposals of the per-image `node` for `image_id`."""
        self.get_image_record(image_id)
        if node not in self._shard_positions:
            self._shard_positions[node] = self._locate_images(node)
        shard_directory, index = self._shard_positions[node][image_id]
        return self._readers.read_value(shard_directory, self.output_types[node], index)

    def _locate_images(self, node: str) -> dict[str, tuple[Path, int]]:
        links = (self.directory / node).glob("[0-9]*of*") if node in self.output_types else ()
        shard_directories = list(map(self._find_shard_directory, links))
        if not shard_directories:
            raise WsodError(f"the run stores no per-image node '{node}'.")
        return {
            image_id: (directory, index)
            for directory in shard_directories
            for index, image_id in enumerate(read_shard_index(directory)["image_ids"])
        }

    def _find_shard_directory(self, link: Path) -> Path:
        output_directory = self.directory.resolve().parent
        file = BOX_TABLE_FILE if link.suffix else ZARR_STORE
        shards = (Path(artifact) for artifact in self._artifacts if artifact.endswith(link.stem))
        source = find_link_source(link, (output_directory / shard / file for shard in shards))
        if source is None:
            raise WsodError(f"{link} is not in {output_directory / CACHE_DIRECTORY}. Run it again.")
        return source.parent

    def losses(self, node: str) -> pd.DataFrame:
        """Return the mean losses of the trained `node` over its last training phase, by `step`."""
        return pd.DataFrame(read_json(self.directory / node / "facts.json").get("losses", []))
