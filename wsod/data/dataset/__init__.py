"""Dataset assembly: loading, validation and splits. scan.py is the entry point."""
