"""One reader per label format. Each `read_datasets` returns a dataset for each label source it finds."""
