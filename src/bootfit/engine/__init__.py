"""The core's programs, run over data sets of any size."""
