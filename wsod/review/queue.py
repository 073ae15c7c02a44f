"""The review queue: a run's images by the expected benefit of annotating them."""

from wsod.graph.finished_run import Run


def read_review_queue(run: Run) -> dict[str, str]:
    """Return the reason to review each image of `run`, by priority. Without a stored queue, by image id."""
    if not (run.directory / "review.parquet").exists():
        return dict.fromkeys(run.images.loc[run.images["split"] != "test", "image_id"], "")
    queue = run.table("review")
    return dict(zip(queue["image_id"], queue["reason"], strict=True))
