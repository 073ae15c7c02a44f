"""Read the detections and proposals of other tools, and match them to a dataset."""
