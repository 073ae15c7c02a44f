"""A local web page for correcting a run's predicted boxes."""
