# Snakemake applies this to every run, beside any --profile.
# Keys in paths decide what reruns, and an artifact appears whole or not at all.
rerun-triggers: mtime
ignore-incomplete: true
# wsod takes a lock of its own, which a killed run cannot leave behind.
nolock: true
scheduler: greedy
# Jobs report their own progress.
quiet: [rules, host, reason]
