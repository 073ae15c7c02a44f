"""The public Python functions and classes, which `wsod` exports and the commands call."""
