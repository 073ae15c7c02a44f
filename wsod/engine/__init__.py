"""Plan a run, expose the plan to Snakemake, and run its jobs."""
