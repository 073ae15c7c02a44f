# A preset names the nodes of a graph, and each is a target: `snakemake p1`. The default, `fast`:
#
#     backbone ─ features ─┬─ survey ─ discovery ─ class_maps ─ refiner ─ detector ─ detections ─ evaluate
#                          └─ edges ─ p1 (from p0) ─ p2 (with refiner)
#
# A node has two rules. compute_NAME writes its artifact to the cache, under a key of its settings, code and inputs.
# NAME publishes it in the run directory. docs/methods/papers.md maps the papers' algorithms to the rules.
from wsod.engine.snakemake_rules import WorkflowRules, make_rule_name


configfile: workflow.current_basedir.join("config.yaml").get_path_or_uri(secret_free=False)


# Validates the config, scans the dataset and gives every artifact its key.
wsod_rules = WorkflowRules(workflow, config)

if not wsod_rules.is_module:

    workdir: wsod_rules.plan.config.out


include: "workflow/rules/resources.smk"
include: "workflow/rules/compute.smk"
include: "workflow/rules/publish.smk"


rule all:
    default_target: True
    input:
        wsod_rules.get_run_path("report.html"),
