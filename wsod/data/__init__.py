"""Input data: image decoding, annotation parsing and dataset assembly."""
