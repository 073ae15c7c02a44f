"""The nodes that follow every `detections` node: pseudo-labels, verdict, review queue and metrics."""
