"""The annotation store of a run, and imports into it."""
