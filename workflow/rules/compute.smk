# One rule for each stored node, which writes its artifact to the cache. Planning has already written the
# dataset's tables. There are three job types:
#
#   once        backbone, p0 (P⁰), and the results: label, verdict, review, evaluate
#   per_image   features, edges, p1 (P¹), p2 (P²), points, detections; one job for each shard
#   training    survey, discovery, class_maps, refiner, detector, counter; an interrupted job resumes
for node, task in wsod_plan.get_distinct_tasks().items():

    rule:
        """Compute the artifact of a node, or one shard of it."""
        name:
            f"compute_{make_rule_name(node)}"
        input:
            list_node_inputs(node),
        output:
            wsod_rules.get_manifest_path(node),
        log:
            wsod_rules.get_log_path(node, ".{shard}" if task.job_type == "per_image" else ""),
        wildcard_constraints:
            shard=r"\d+of\d+-[0-9a-f]+",
        params:
            wsod_job=build_job_command("compute", node),
        threads: request_threads(node)
        resources:
            gpu=request_gpus(node),
            mem_mb=request_memory(node),
            runtime=request_runtime(node),
            nodes=1,  # data-parallel processes rendezvous on one machine
        conda:
            CONDA_ENVIRONMENT
        shell:
            "{params.wsod_job} --threads {threads} --log {log:q}"
