"""What the fit functions return."""
