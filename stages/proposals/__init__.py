"""Class-agnostic box proposals, and the edge maps and points that they come from."""
