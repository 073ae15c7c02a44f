"""Active learning for `wsod review`: which images to annotate and which tags to check. Uses no ground truth.

regions.py embeds each tag's top box. From those embeddings, queue.py ranks images and label_noise.py tags.
"""

from pathlib import Path

from wsod.stages.base import ResultNode
from wsod.stages.inputs import Job


class Review(ResultNode):
    """Writes the review queue and the suspect tags. Inputs: `detections`, and `features` if cached."""

    output_type = "review"
    reads = ("training_tags", "given_boxes")
    publishes = ("review.parquet", "suspect_tags.parquet")

    def build(self, job: Job, directory: Path) -> None:
        from wsod.artifacts.box_tables import read_boxes_by_image
        from wsod.artifacts.tables import REVIEW_SCHEMA, SUSPECT_TAGS_SCHEMA, read_counts, write_rows
        from wsod.stages.results.review.label_noise import score_label_noise
        from wsod.stages.results.review.queue import build_review_queue
        from wsod.stages.results.review.regions import embed_regions

        tagged_images = [image for image in job.images if image.split == "train"]
        images = tagged_images + [image for image in job.images if image.split == "untagged"]
        image_ids = [image.image_id for image in images]
        classes, counts = read_counts(job.table("training_tags"), image_ids[: len(tagged_images)])
        regions = embed_regions(map(job.inputs, images), classes, counts != 0)
        annotations = read_boxes_by_image(job.table("given_boxes"))
        queue = build_review_queue(regions, image_ids, classes, annotations)
        write_rows(directory / "review.parquet", REVIEW_SCHEMA, queue)
        tagged_regions = regions[regions.image_indices < len(tagged_images)]
        suspect_tags = score_label_noise(tagged_regions, image_ids, classes)
        write_rows(directory / "suspect_tags.parquet", SUSPECT_TAGS_SCHEMA, suspect_tags)
