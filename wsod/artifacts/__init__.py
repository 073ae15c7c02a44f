"""Storage formats: Parquet tables, Zarr arrays, safetensors checkpoints and their migrations."""
