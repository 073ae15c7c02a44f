"""Average precision, CorLoc, proposal recall and counting metrics. Scores are percentages."""
