"""The fit functions: from arguments to a solved job."""
