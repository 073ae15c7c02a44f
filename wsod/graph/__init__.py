"""The node graph: presets, validation, per-image execution and finished runs."""
