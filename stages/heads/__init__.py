"""Detection heads, and the node that turns their scores into detections."""
