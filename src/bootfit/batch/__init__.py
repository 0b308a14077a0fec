"""Working through many fits or replicates: in chunks, on threads, devices and hosts."""
