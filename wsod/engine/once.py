"""Build a node that is neither per-image nor trained: a backbone, P⁰, or the metrics."""

from wsod.engine.job import JobContext
from wsod.stages.base import ModelNode, ResultNode


def run_job(job: JobContext) -> None:
    assert isinstance(job.node, ModelNode | ResultNode)
    with job.build_artifact() as directory:
        job.node.build(job, directory)
