"""What follows from a solved job: errors, intervals, bands, predictions and storage."""
