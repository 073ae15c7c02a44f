"""Compare a file that is being imported with the logs of earlier imports and exports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from wsod.data.annotations.store.annotation import MODEL_SOURCE, Annotation, ImageContent, are_boxes_equal
from wsod.data.annotations.store.export_log import ExportLog

ROUNDING_TOLERANCE = 0.51  # pixels
TIME_RESOLUTION = 1e-3  # seconds
ANNOTATION_TOOL_FORMATS = ("cvat", "label-studio")


class Provenance:
    """The history of the annotations in one file.

    Args:
        source: The file's path, as the journal records it.
        journal: Every version that the store has held, oldest first.
        export_logs: The exports that the file can derive from, oldest first.
    """

    def __init__(self, source: str, journal: Sequence[Annotation], export_logs: Sequence[ExportLog]) -> None:
        self.source = source
        self._imports_by_stem: dict[str, list[Annotation]] = defaultdict(list)
        self._versions_by_pixels: dict[str, list[Annotation]] = defaultdict(list)
        self._exports_by_pixels: dict[str, list[tuple[str, Annotation]]] = defaultdict(list)
        self._tool_exports_by_id: dict[str, Annotation] = {}
        self.by_export_name: dict[str, Annotation] = {}
        self.by_previous_id: dict[str, Annotation] = {}
        for log in export_logs:
            self.by_export_name |= log.annotations
            for exported in log.annotations.values():
                self._exports_by_pixels[_get_pixel_key(exported)].append((log.format, exported))
                if log.format in ANNOTATION_TOOL_FORMATS:
                    self._tool_exports_by_id[exported.image_id] = exported
        self.by_previous_id |= self._tool_exports_by_id
        for version in journal:
            self._versions_by_pixels[_get_pixel_key(version)].append(version)
            if version.source == source:
                self._imports_by_stem[PurePath(version.image_id).stem].append(version)
                self.by_previous_id[version.image_id] = version

    def get_previous_imports(self, image_id: str) -> list[Annotation]:
        """Return what this file held for images with the stem of `image_id`, newest and same id first."""
        versions = reversed(self._imports_by_stem.get(PurePath(image_id).stem, []))
        return sorted(versions, key=lambda version: version.image_id != image_id)

    def get_exported_content(self, image_id: str) -> ImageContent | None:
        """Return the pixels that were last sent to an annotation tool under `image_id`."""
        exported = self._tool_exports_by_id.get(image_id)
        return exported.content if exported else None

    def get_exported_predictions(self, annotation: Annotation) -> list[Annotation]:
        """Return the predictions that were exported for the image of `annotation`.

        Label Studio's are excluded: it returns only the tasks that a person submitted.
        """
        exports = self._exports_by_pixels.get(_get_pixel_key(annotation), [])
        return [
            exported
            for export_format, exported in exports
            if exported.source == MODEL_SOURCE and export_format != "label-studio"
        ]

    def find_known_version(self, annotation: Annotation) -> Annotation | None:
        """Return the version, with its own time, in which the user drew the boxes of `annotation` before."""
        journal = self._versions_by_pixels.get(_get_pixel_key(annotation), [])
        versions = [version for version in journal if version.boxes]
        versions += self._get_exported_annotations(annotation)
        return next((version for version in reversed(versions) if is_unchanged(annotation, version)), None)

    def correct_timestamp(self, annotation: Annotation) -> Annotation:
        """Correct the time of `annotation`, which is that of its whole file.

        Boxes that return unchanged, from an export or an earlier import, keep their own time. Otherwise they
        would replace newer work.
        """
        for exported in reversed(self._get_exported_annotations(annotation)):
            if is_unchanged(annotation, exported):
                return replace(annotation, boxes=exported.boxes, source=exported.source, time=exported.time)
        versions = self._versions_by_pixels.get(_get_pixel_key(annotation), [])
        imports = [version for version in versions if version.source == self.source]
        imports = [version for version in imports if version.image_id == annotation.image_id] or imports
        if not imports:
            return annotation
        latest = max(imports, key=lambda version: version.time)
        if are_boxes_equal(annotation.boxes, latest.boxes):
            return replace(annotation, time=latest.time)
        return replace(annotation, time=max(annotation.time, latest.time + TIME_RESOLUTION))

    def _get_exported_annotations(self, annotation: Annotation) -> list[Annotation]:
        exports = self._exports_by_pixels.get(_get_pixel_key(annotation), [])
        return [exported for _, exported in exports if exported.source != MODEL_SOURCE]


def is_unchanged(imported: Annotation, exported: Annotation) -> bool:
    """Return whether `imported` has the boxes of `exported`, allowing for VOC's rounding to integers."""
    if all(float(value).is_integer() for box in imported.boxes for value in box.corners):
        return are_boxes_equal(imported.boxes, exported.boxes, ROUNDING_TOLERANCE)
    return are_boxes_equal(imported.boxes, exported.boxes)


def _get_pixel_key(annotation: Annotation) -> str:
    content = annotation.content
    return (content and (content.pixel_digest or content.digest)) or annotation.image_id
