"""A finished run's training annotations, as review and export use them."""

from wsod.data.annotations.store.run_store import AnnotationStore
from wsod.graph.finished_run import Run
from wsod.graph.run_annotations import RunAnnotations


class Corrections(RunAnnotations):
    """The corrections.csv of `run`, matched to the run's images."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, AnnotationStore(run.directory))
