"""Match stored annotations to images: by content digest, or by name if there is no digest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath

from wsod.data.annotations.catalog import FileCatalog, find_common_directory
from wsod.data.annotations.store.annotation import Annotation, ImageContent
from wsod.runtime.text import format_truncated_list, pluralize
from wsod.values import ImageRecord


class ImageMatcher:
    """Finds the `images` of a run by an annotation's content or name."""

    def __init__(self, images: Sequence[ImageRecord]) -> None:
        self.by_id = {image.image_id: image for image in images}
        self._by_digest: dict[str, list[ImageRecord]] = defaultdict(list)
        self._by_pixel_digest: dict[str, list[ImageRecord]] = defaultdict(list)
        for image in images:
            if image.digest:
                self._by_digest[image.digest].append(image)
            if image.pixel_digest:
                self._by_pixel_digest[image.pixel_digest].append(image)

    def match(self, annotation: Annotation) -> ImageRecord | None:
        """Return the image that `annotation` was drawn on, or None if it was changed or removed."""
        content = annotation.content
        image = self.by_id.get(annotation.image_id)
        if content is None:
            return self.match_name(annotation.image_id)
        if image and not content.conflicts_with(ImageContent.from_record(image)):
            return image
        if not content.digest:
            image = self.match_name(annotation.image_id)
            return image if image and (image.width, image.height) == content.size else None
        duplicates = self._by_digest.get(content.digest) or [
            duplicate
            for duplicate in self._by_pixel_digest.get(content.pixel_digest, [])
            if (duplicate.width, duplicate.height) == content.size
        ]
        stem = PurePath(annotation.image_id).stem
        return max(duplicates, key=lambda duplicate: PurePath(duplicate.image_id).stem == stem, default=None)

    def match_name(self, name: str) -> ImageRecord | None:
        """Return the only image that `name` can mean, by the rule that the label readers use."""
        if name in self.by_id or not self.by_id:
            return self.by_id.get(name)
        paths = self._catalog.match_name(name, self._catalog.root).images
        return self.by_path[paths[0]] if len(paths) == 1 else None

    @cached_property
    def by_path(self) -> dict[Path, ImageRecord]:
        return {Path(image.path): image for image in self.by_id.values()}

    @cached_property
    def _catalog(self) -> FileCatalog:
        run_ids = {image.image_id: path for path, image in self.by_path.items()}
        return FileCatalog.from_image_ids(find_common_directory(self.by_path), run_ids)


@dataclass
class MatchedAnnotations:
    """Annotations, partitioned by the result of matching.

    Attributes:
        by_image: The newest annotation of each image, with the image's present id and digests.
        unmatched: Those whose image is not in the run. They apply again if it returns.
        superseded: Those whose image has a newer annotation.
    """

    by_image: dict[str, Annotation] = field(default_factory=dict)
    unmatched: list[Annotation] = field(default_factory=list)
    superseded: list[Annotation] = field(default_factory=list)

    @property
    def current(self) -> list[Annotation]:
        return [*self.by_image.values(), *self.unmatched]


def match_annotations(annotations: Iterable[Annotation], matcher: ImageMatcher) -> MatchedAnnotations:
    """Match `annotations` to the images of `matcher`. The newest wins, and of equal times the last."""
    result = MatchedAnnotations()
    unmatched: dict[tuple[str, ImageContent | None], Annotation] = {}
    for annotation in annotations:
        image = matcher.match(annotation)
        if image is None:
            _keep_newest(unmatched, (annotation.image_id, annotation.content), annotation, result.superseded)
        else:
            _keep_newest(result.by_image, image.image_id, bind_to_image(annotation, image), result.superseded)
    result.unmatched = list(unmatched.values())
    return result


def bind_to_image(annotation: Annotation, image: ImageRecord) -> Annotation:
    """Return `annotation` with the id of `image`, and with its digests where those are known."""
    content = ImageContent.from_record(image)
    if annotation.content and not (content.digest and content.pixel_digest):
        content = annotation.content if annotation.content.digest else content
    return replace(annotation, image_id=image.image_id, content=content)


def _keep_newest(newest: dict, key: object, annotation: Annotation, superseded: list[Annotation]) -> None:
    previous = newest.get(key)
    if previous is None:
        newest[key] = annotation
    elif annotation.time >= previous.time:
        newest[key] = annotation
        superseded.append(previous)
    else:
        superseded.append(annotation)


def describe_unmatched(
    annotations: Sequence[Annotation], matcher: ImageMatcher, table_name: str
) -> list[str]:
    """Return warnings that name the `annotations` in the file `table_name` whose image `matcher` lacks."""
    names = dict.fromkeys(annotation.image_id for annotation in annotations)
    changed = [name for name in names if name in matcher.by_id]
    missing = [name for name in names if name not in matcher.by_id]
    warnings = []
    if changed:
        warnings.append(
            f"Annotations of {pluralize(len(changed), 'image')} are not used, because the image has changed "
            f"since they were drawn: {format_truncated_list(changed, 10)}. They stay in {table_name}."
        )
    if missing:
        warnings.append(
            f"Annotations of {pluralize(len(missing), 'image')} are not used, "
            "because the image is not in the run: "
            f"{format_truncated_list(missing, 10)}. They stay in {table_name}."
        )
    return warnings
