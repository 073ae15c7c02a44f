"""Accuracy and speed benchmarks. `python -m benchmarks` runs them, and writes docs/benchmarks.md.

Each section of that page is a script, listed in `sections`, that also runs alone. Its docstring states the
method, and its standard output is Markdown. `page` stores the outputs in results/, and renders them.
`tables`, `timing`, `timed_runs` and `run_results` hold what the scripts share. `verdict`, which refits
weights, and `detr`, a baseline, have no section.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any benchmark imports ONNX Runtime
