"""Running programs in chunks: on threads, devices and hosts, with checkpoints."""
