"""The ``bootfit`` command as a process of its own."""

import gc
import sys

from bootfit.command import main


def run() -> None:
    # Importing and tracing make millions of long-lived objects. Scanning them again and again,
    # and once more on exit, would take a sixth of a short run.
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    run()
