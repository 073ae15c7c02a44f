# The rules that fill the run directory. Your own rules can take any of these files as input.
for entry in wsod_rules.list_entries("data", "link", "shards", "copy", "model"):

    rule:
        """Publish a node, the dataset's tables or a model in the run directory."""
        name:
            make_rule_name(entry)
        localrule: True
        input:
            list_entry_inputs(entry),
        output:
            list_published_files(entry),
        log:
            wsod_rules.get_log_path(entry, ".publish"),
        params:
            wsod_job=build_job_command("publish", entry),
        conda:
            CONDA_ENVIRONMENT
        shell:
            "{params.wsod_job} --log {log:q}"


rule publish:
    """Finish the run directory with its settings and its report."""
    input:
        list_entry_inputs("publish"),
    output:
        list_published_files("publish"),
    log:
        wsod_rules.get_log_path("publish"),
    params:
        wsod_job=build_job_command("publish", "publish"),
    resources:
        mem_mb=MEMORY_MB["once"],
        runtime=RUNTIME_MINUTES["once"],
    conda:
        CONDA_ENVIRONMENT
    shell:
        "{params.wsod_job} --log {log:q}"
